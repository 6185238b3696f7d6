"""A page on which to label the sample with the keyboard. It needs no other file, and no server."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2
import numpy as np
from PIL import Image

from msda_dist.adapt.folder import LABEL_LOG, LABELLING_PAGE
from msda_dist.adapt.label_log import LabelLog
from msda_dist.adapt.label_tables import label_names
from msda_dist.adapt.sample import Sample
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.label_files import CANNOT_TELL, CONTENT_ID, LABELLED_AT
from msda_dist.storage import ownership
from msda_dist.storage.spreadsheets import as_text

_LONGEST_SITE_NAME = 60


def write_labelling_page(
    sample: Sample,
    classes: Sequence[str],
    examples: Mapping[str, Sequence[np.ndarray]],
    command: str,
) -> None:
    """`examples` are source images, by class. `command` runs the next round, but for `--labels`."""
    log, names, site = LabelLog(sample.out / LABEL_LOG), label_names(classes), sample.images.subset
    present, images = sample.present, []
    last_round = max((each.round for each, _ in present), default=0)
    copies = sample.images.files([row for _, row in present])
    for (each, _), file in zip(present, copies, strict=True):
        last = log.latest.get(each.id)
        label = names.find(last.label) if last and last.label else None
        is_shown = last is not None and (label is not None or last.label is None)
        images.append(
            {
                "path": each.path,
                "original": as_text(each.original),
                "id": each.id,
                "label": None if label is None else names.names[label],
                "time": round(1000 * last.time.timestamp()) if last and is_shown else 0,
                "isNew": each.round == last_round > 0,
                "source": _data_url(file),
            }
        )
    choices = [
        {
            "name": name,
            "cell": as_text(name),
            "isClass": number < len(classes),
            "examples": [_data_url(_as_jpeg(pixels)) for pixels in examples.get(name, ())],
        }
        for number, name in enumerate(names.names)
        if names.find(name) == number
    ]
    template = (files("msda_dist.adapt") / LABELLING_PAGE).read_text("utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            target=site.domain,
            file_stem="labels-" + re.sub(r"\W+", "_", site.domain)[:_LONGEST_SITE_NAME],
            header=f"path,label,original,{CONTENT_ID},{LABELLED_AT}",
            command=command,
            images=images,
            choices=choices,
            cannot_tell=CANNOT_TELL,
        )
    )
    ownership.write(sample.out / LABELLING_PAGE, page.encode(errors="backslashreplace"))


def _as_jpeg(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _data_url(file: bytes) -> str:
    kind = "jpeg" if is_jpeg(file) else "png"
    return f"data:image/{kind};base64,{base64.b64encode(file).decode()}"

"""A page on which to label the sample with the keyboard. It needs no other file, and no server."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msda_dist.adapt.folder import LABEL_LOG, LABELLING_PAGE
from msda_dist.adapt.label_log import LabelLog
from msda_dist.adapt.label_tables import label_names
from msda_dist.adapt.sample import Sample
from msda_dist.data.class_names import CANNOT_TELL
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.label_files import CONTENT_ID, LABELLED_AT
from msda_dist.reports.page import jpeg_url, render
from msda_dist.storage import ownership
from msda_dist.storage.spreadsheets import as_text

_LONGEST_SITE_NAME = 60


class PageImage(NamedTuple):
    path: str
    original: str
    id: str
    file: bytes
    label: str | None = None
    time: int = 0
    """When it got that label, in milliseconds."""
    is_new: bool = False


def write_labelling_page(
    sample: Sample,
    classes: Sequence[str],
    examples: Mapping[str, Sequence[np.ndarray]],
    command: str,
) -> None:
    """`examples` are source images, by class. `command` runs the next round, but for `--labels`."""
    log, names = LabelLog(sample.out / LABEL_LOG), label_names(classes)
    present, images = sample.present, []
    last_round = max((each.round for each, _ in present), default=0)
    copies = sample.images.files([row for _, row in present])
    for (each, _), file in zip(present, copies, strict=True):
        last = log.latest.get(each.id)
        label = names.find(last.label) if last and last.label else None
        is_shown = last is not None and (label is not None or last.label is None)
        name = None if label is None else names.names[label]
        time = round(1000 * last.time.timestamp()) if last and is_shown else 0
        is_new = each.round == last_round > 0
        images.append(PageImage(each.path, each.original, each.id, file, name, time, is_new))
    target = sample.images.subset.domain
    write_page(sample.out / LABELLING_PAGE, target, images, classes, examples, command)


def write_page(
    path: Path,
    target: str,
    images: Sequence[PageImage],
    classes: Sequence[str],
    examples: Mapping[str, Sequence[np.ndarray]],
    command: str,
    advice: str = "",
) -> None:
    names = label_names(classes)
    shown = [
        {
            "path": as_text(each.path),
            "original": as_text(each.original),
            "id": each.id,
            "label": each.label,
            "time": each.time,
            "isNew": each.is_new,
            "source": _data_url(each.file),
        }
        for each in images
    ]
    choices = [
        {
            "name": name,
            "cell": as_text(name),
            "isClass": number < len(classes),
            "examples": [jpeg_url(pixels) for pixels in examples.get(name, ())],
        }
        for number, name in enumerate(names.names)
        if names.find(name) == number
    ]
    page = render(
        f"adapt/{LABELLING_PAGE}",
        target=target,
        file_stem="labels-" + re.sub(r"\W+", "_", target)[:_LONGEST_SITE_NAME],
        header=f"path,label,original,{CONTENT_ID},{LABELLED_AT}",
        command=command,
        advice=advice,
        images=shown,
        choices=choices,
        cannot_tell=CANNOT_TELL,
    )
    ownership.write(path, page)


def _data_url(file: bytes) -> str:
    kind = "jpeg" if is_jpeg(file) else "png"
    return f"data:image/{kind};base64,{base64.b64encode(file).decode()}"

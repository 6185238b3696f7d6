"""A page on which to label the sample with the keyboard. It needs no other file, and no server."""

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files

import jinja2

from msda_dist.adapting.folder import LABELLING_PAGE, SAMPLE
from msda_dist.adapting.sample import Sample
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.storage import ownership
from msda_dist.storage.spreadsheets import as_text


def write_labelling_page(sample: Sample, classes: Sequence[str], labels: Mapping[int, int]) -> None:
    names, rows, images = list(dict.fromkeys([*classes, OTHER])), sample.rows, []
    for (path, row), file in zip(
        rows.items(), sample.images.files(list(rows.values())), strict=True
    ):
        images.append(
            {
                "path": path,
                "original": as_text(sample.images.paths[row]),
                "id": str(sample.images.contents[row]),
                "label": names[labels[row]] if row in labels else None,
                "source": f"data:image/{'jpeg' if is_jpeg(file) else 'png'};base64,"
                + base64.b64encode(file).decode(),
            }
        )
    template = (files("msda_dist.adapting") / LABELLING_PAGE).read_text("utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            target=sample.images.subset.domain,
            table=SAMPLE,
            images=images,
            classes=[{"name": name, "cell": as_text(name)} for name in names],
        )
    )
    ownership.write(sample.out / LABELLING_PAGE, page.encode(errors="backslashreplace"))

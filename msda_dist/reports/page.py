"""A report as one HTML file that needs no other, with its figures also as files."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from msda_dist.progress import track
from msda_dist.reports.cells import TextTable
from msda_dist.reports.drawing import Picture, styled
from msda_dist.storage import ownership
from msda_dist.storage.links import make_subfolder

REPORT = "report.html"
FIGURES = "figures"

Content = Picture | TextTable | str | None

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write_page(
    folder: Path, title: str, notices: Sequence[str], sections: Mapping[str, Iterable[Content]]
) -> Path:
    """Figures are drawn one at a time, as the sections yield them. An empty section is left out.

    A figure must be made within a generator, or its text is taken for formulas between `$` signs.
    """
    ownership.check_replaceable(folder / REPORT, _is_a_report)
    with styled():
        shown = {
            heading: [_shown(item, folder) for item in items if item]
            for heading, items in track(sections.items(), len(sections), "Drawing the report")
        }
    return fill_page(folder, "reports/page.html", shown, title=title, notices=notices)


def fill_page(
    folder: Path, template: str, sections: Mapping[str, Sequence[Any]], **values: Any
) -> Path:
    """`template` is `reports/page.html`, or a file of this package that extends it."""
    filled = {heading: items for heading, items in sections.items() if items}
    ownership.write(folder / REPORT, render(template, sections=filled, **values), _is_a_report)
    return folder / REPORT


def render(template: str, **values: Any) -> bytes:
    """`template` is a file of this package. Users' text in `values` stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("msda_dist", ""),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: without_controls(value) if type(value) is str else value,
    )
    return environment.get_template(template).render(**values).encode(errors="backslashreplace")


def jpeg_url(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def without_controls(text: str) -> str:
    """A user's name cannot then break a line, steer a terminal, or reverse the text after it."""
    return _CONTROLS.sub(" ", text)


def _is_a_report(path: Path) -> bool:
    return b'<nav><a href="#section-1">' in path.read_bytes()


def _shown(item: Picture | TextTable | str, folder: Path) -> Any:
    if not isinstance(item, Picture):
        return item
    figures = make_subfolder(folder, FIGURES)
    for suffix in "png", "pdf":
        with ownership.writing(figures / f"{item.name}.{suffix}", ownership.always) as scratch:
            item.figure.savefig(scratch, format=suffix, dpi=130)
        item.figure.set_layout_engine("none")  # Laying it out takes as long as drawing it.
    svg = io.BytesIO()
    item.figure.savefig(svg, format="svg", dpi=130)
    image = base64.b64encode(svg.getvalue()).decode()
    return {"name": item.name, "caption": item.caption, "image": image}

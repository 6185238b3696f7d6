"""A report as one HTML file that needs no other, with its figures also as files."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from msda_dist.reports.cells import TextTable
from msda_dist.reports.drawing import Picture, styled
from msda_dist.storage import ownership
from msda_dist.storage.links import make_subfolder

REPORT = "report.html"
FIGURES = "figures"

Content = Picture | TextTable | str | None


class Glance(NamedTuple):
    """The banner at the top of a page."""

    tone: str
    """`good`, `doubtful` or `bad`."""
    words: str
    figures: Mapping[str, str]


def write_page(
    folder: Path,
    title: str,
    notices: Sequence[str],
    sections: Mapping[str, Iterable[Content]],
    glance: Glance | None = None,
) -> Path:
    """Figures are drawn one at a time, as the sections yield them. An empty section is left out.

    A figure must be made within a generator, or its text is taken for formulas between `$` signs.
    """
    ownership.check_replaceable(folder / REPORT, _is_a_report)
    with styled():
        shown = {
            heading: [_shown(item, folder) for item in items if item]
            for heading, items in sections.items()
        }
    source = (files("msda_dist.reports") / "page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    sections_shown = {heading: items for heading, items in shown.items() if items}
    page = template.render(title=title, notices=notices, sections=sections_shown, glance=glance)
    ownership.write(folder / REPORT, page.encode(errors="backslashreplace"), _is_a_report)
    return folder / REPORT


def _is_a_report(path: Path) -> bool:
    return b'<nav><a href="#section-1">' in path.read_bytes()


def _shown(item: Picture | TextTable | str, folder: Path) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, TextTable):
        return item._asdict()
    figures = make_subfolder(folder, FIGURES)
    for suffix in "png", "pdf":
        with ownership.writing(figures / f"{item.name}.{suffix}", ownership.always) as scratch:
            item.figure.savefig(scratch, format=suffix, dpi=130)
        item.figure.set_layout_engine("none")  # Laying it out takes as long as drawing it.
    svg = io.BytesIO()
    item.figure.savefig(svg, format="svg", dpi=130)
    image = base64.b64encode(svg.getvalue()).decode()
    return {"name": item.name, "caption": item.caption, "image": image}

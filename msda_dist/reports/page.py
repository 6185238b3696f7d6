"""A report as one HTML file that needs no other, with its figures also as files."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from msda_dist.reports.drawing import Picture, styled
from msda_dist.reports.formats import TextTable
from msda_dist.storage.files import write_bytes

REPORT = "report.html"
FIGURES = "figures"

Section = Picture | TextTable | str | None


def write_page(
    folder: Path,
    title: str,
    notices: Sequence[str],
    sections: Mapping[str, Iterable[Section]],
) -> Path:
    """Parts are drawn as they are taken. A section that turns out to have none is left out."""
    with styled():
        shown = {
            heading: [_shown(part, folder / FIGURES) for part in parts if part]
            for heading, parts in sections.items()
        }
    source = (files("msda_dist.reports") / "page.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    sections_shown = {heading: parts for heading, parts in shown.items() if parts}
    page = template.render(title=title, notices=notices, sections=sections_shown)
    write_bytes(folder / REPORT, page.encode(errors="backslashreplace"))
    return folder / REPORT


def _shown(part: Picture | TextTable | str, figures: Path) -> dict[str, Any]:
    if isinstance(part, str):
        return {"text": part}
    if isinstance(part, TextTable):
        return part._asdict()
    figures.mkdir(exist_ok=True)
    part.figure.savefig(figures / f"{part.name}.png", dpi=130)
    part.figure.set_layout_engine("none")  # Laying it out takes as long as drawing it.
    part.figure.savefig(figures / f"{part.name}.pdf", dpi=130)
    part.figure.savefig(svg := io.BytesIO(), format="svg", dpi=130)
    image = base64.b64encode(svg.getvalue()).decode()
    return {"name": part.name, "caption": part.caption, "image": image}

"""The parts of the report. `report.html` draws them as text and shapes, which fit any screen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msda_dist.adapt.scores import Interval
from msda_dist.reports.page import jpeg_url


class Bar(NamedTuple):
    """A share from 0 to 1, and any interval of it."""

    value: float
    low: float | None = None
    high: float | None = None
    number_format: str = "{:.0%}"
    full: float = 1
    """The value that fills the bar, if it has no interval."""


class Row(NamedTuple):
    name: str
    cells: Sequence[Bar | str]
    note: str = ""
    mark: str = ""
    """A word or two that stand out beside the name."""


class Table(NamedTuple):
    caption: str
    header: Sequence[str]
    """Of the names' column, and then of each cell's."""
    rows: Sequence[Row]


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    path: str
    lines: Sequence[str] = ()
    """Without any, the path is not written beneath it either."""

    @property
    def url(self) -> str:
        return jpeg_url(self.pixels)


class Gallery(NamedTuple):
    caption: str
    thumbnails: Sequence[Thumbnail]


class Curve(NamedTuple):
    name: str
    auroc: Interval
    points: Sequence[tuple[float, float]]
    """Pairs of recall and precision."""
    model: tuple[float, float] | None


class Curves(NamedTuple):
    caption: str
    curves: Sequence[Curve]


class Link(NamedTuple):
    text: str
    file: str


Part = Table | Gallery | Curves | Link | str


def bar(interval: Interval | None) -> Bar | str:
    return Bar(*interval) if interval else "–"

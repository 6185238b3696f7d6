"""The look that all figures share."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MAX_NAMED_CLASSES = 40
"""A figure names its classes one by one only up to this many."""

_STYLE: Any = {
    "text.parse_math": False,  # Names come from users' data.
    "svg.fonttype": "none",  # The browser has fonts for every script.
    "svg.hashsalt": "msda",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
}

Series = tuple[Any, ...]
"""Steps and values, and perhaps the half-width of a band around the values."""


class Formula(str):
    """A label of ours in matplotlib's notation for mathematics. Other text is shown as it is."""


class Picture(NamedTuple):
    name: str
    """The stem of the names of the figure's files."""
    caption: str
    figure: Figure


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        harmless = "Glyph .* missing|constrained_layout|Matplotlib currently"
        warnings.filterwarnings("ignore", harmless)
        yield


def panels(count: int, across: int = 3, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    columns = min(count, across)
    rows, width = math.ceil(count / columns), max(6.5, 10.5 * columns / across)
    figure = Figure((width, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def colour(number: int) -> Any:
    """Ten strong colours, and then their pale forms."""
    return matplotlib.colormaps["tab20"](2 * number % 20 + number // 10 % 2)


def short(name: str, length: int = 36) -> str:
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= length else text[: length - 1] + "…"


def curves(axes: Axes, ylabel: str, named: Mapping[str, Series], legend: bool = True) -> list[Any]:
    """Draw each series as a line over the steps of training."""
    drawn = []
    for number, (steps, values, *spread) in enumerate(named.values()):
        marker, dashes = "o" if len(steps) < 13 else "", "-" if number < 20 else "--"
        drawn += axes.plot(steps, values, color=colour(number), marker=marker, linestyle=dashes)
        if spread:
            band(axes, steps, values, spread[0], colour(number))
    axes.set(xlabel="step", ylabel=short(ylabel))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.update_datalim([(0, 0)], updatey=False)  # A lone snapshot still gets the run's axis.
    axes.autoscale_view()
    if legend and any(named):
        labels = [name if isinstance(name, Formula) else short(name) for name in named]
        for text, label in zip(axes.legend(drawn, labels).get_texts(), labels, strict=True):
            text.set_parse_math(isinstance(label, Formula))
    return drawn


def band(axes: Axes, places: Any, means: Any, deviations: Any, ink: Any) -> None:
    """Shade one deviation on each side of the means. A single point gets a bar."""
    low, high = np.subtract(means, deviations), np.add(means, deviations)
    if len(places) == 1:
        axes.vlines(places, low, high, ink)
    else:
        axes.fill_between(places, low, high, color=ink, alpha=0.18, lw=0)


def side_legend(figure: Figure, handles: list[Any], names: list[str], place: str = "upper") -> None:
    location: Any = f"outside right {place}"
    figure.legend(handles, list(map(short, names)), loc=location, ncols=1 + len(names) // 21)


def smoothed(series: Series, points: int = 60) -> Series:
    """Means over runs of logged steps, so that a long run's curve is a line and not a band."""
    if len(series[0]) <= points:
        return series
    return tuple([part.mean() for part in np.array_split(axis, points)] for axis in series)

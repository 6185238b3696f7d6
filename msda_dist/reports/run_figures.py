"""The figures that every run has."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.manifold import TSNE

from msda_dist.reports import symbols
from msda_dist.reports.analyses import class_separation
from msda_dist.reports.drawing import (
    MAX_NAMED_CLASSES,
    Picture,
    Series,
    colour,
    curves,
    panels,
    short,
    side_legend,
    smoothed,
)
from msda_dist.runs.folder import MODEL
from msda_dist.runs.reader import RunReader
from msda_dist.runs.snapshots import Snapshot

_ACCURACIES = {
    "source_accuracy": "source batch",
    "score/source_validation": "held-out source",
    "target/sample_accuracy": "target sample",
    "target/accuracy": "whole target",
}
_MAX_EMBEDDED, _MIN_EMBEDDED = 800, 8
_MAX_CELLS_A_SIDE = 400
_GREY = (0.75, 0.75, 0.75, 1.0)


def _logged_series(run: RunReader, prefix: str) -> dict[str, Series]:
    return {key.removeprefix(prefix): smoothed(run.series(key)) for key in run.logged(prefix)}


def training(run: RunReader) -> Iterator[Picture]:
    named, logged = partial(_logged_series, run), run.logged()
    method = run.record["identity"]["method.name"]
    accuracies = {name: run.series(key) for key, name in _ACCURACIES.items() if key in logged}
    scores = {n: series for n, series in named("score/").items() if n != "source_validation"}
    steps, rates = run.series("images_per_second")
    groups = {
        "weighted loss": {symbols.loss_label(method, n): s for n, s in named("loss/").items()},
        "accuracy (%)": {n: smoothed((at, 100 * shares)) for n, (at, shares) in accuracies.items()},
        "gradient norm": named("grad_norm/"),
        "label-free score": {symbols.SCORES.get(n, n): series for n, series in scores.items()},
        # The first step compiles.
        "images per second": {"": smoothed((steps[1:], rates[1:]))} if len(steps) > 1 else {},
        "share of time waiting for data": named("data_wait_share"),
        **{f"GPU {name}": {"": series} for name, series in named("gpu/").items()},
    }
    if groups := {label: series for label, series in groups.items() if series}:
        figure, axes = panels(len(groups))
        for panel, (label, series) in zip(axes, groups.items(), strict=True):
            curves(panel, label, series)
            panel.set_ylim(bottom=min(0, panel.dataLim.y0), top=panel.get_ylim()[1] * 1.05)
        gpu = "" if run.logged("gpu/") else " The run recorded no use of a GPU."
        sample = " The label-free scores are on the snapshots' sample, so the result's can differ."
        yield Picture("training", f"The run over time.{sample if scores else ''}{gpu}", figure)


def classes(run: RunReader, snapshots: list[Snapshot]) -> Iterator[Picture]:
    """Show the whole target if the run has scored it, and otherwise the latest snapshot."""
    by_class = run.result["target"]["classes"] if run.result else {}
    if by_class and all("predicted_as" in scores for scores in by_class.values()):
        names = (run.folder.read(MODEL) or {}).get("classes") or list(by_class)
        number = {name: place for place, name in enumerate(names)}
        entries = [
            (number[true], number[predicted], count)
            for true, scores in by_class.items()
            for predicted, count in scores["predicted_as"].items()
            if true in number and predicted in number
        ]
        labels, predictions, counts = np.array(entries, int).reshape(-1, 3).T
        yield _confusion(labels, predictions, counts, names, "the whole target")
    elif snapshots:
        last = snapshots[-1]
        labels, predictions = last.target("labels"), last.target("probabilities").argmax(1)
        where = f"{len(labels):,} target images at step {last.step:,}"
        if (known := labels >= 0).any():
            once = np.ones(known.sum(), int)
            yield _confusion(labels[known], predictions[known], once, last.classes, where)
        else:
            figure, (axes,) = panels(1, height=bars_height(last.classes))
            shares = np.bincount(predictions, minlength=len(last.classes)) / len(predictions)
            class_bars(axes, last.classes, {"": shares}, "predicted classes")
            axes.set_xlabel("share of the images")
            yield Picture("classes", f"The predicted classes of {where}, without labels.", figure)


def features(snapshots: list[Snapshot]) -> Iterator[Picture]:
    usable = [snapshot for snapshot in snapshots if np.isfinite(snapshot.rows["features"]).all()]
    if not usable or len(usable[0].rows["ids"]) < _MIN_EMBEDDED:
        return
    figures = {
        by: panels(len(usable), 3 if len(usable) > 4 else 4, 2.6) for by in ("domain", "class")
    }
    for number, snapshot in enumerate(usable):
        rows = np.random.default_rng(0).permutation(len(snapshot.rows["ids"]))[:_MAX_EMBEDDED]
        points, in_target = _embedded(snapshot.rows["features"][rows]), snapshot.in_target[rows]
        for by, key in (("domain", "domains"), ("class", "labels")):
            axes = figures[by][1][number]
            colours = np.array([colour(n) if n >= 0 else _GREY for n in snapshot.rows[key][rows]])
            for chosen, marker, line in ((~in_target, "o", 0), (in_target, "x", 0.7)):
                style: Any = {"marker": marker, "linewidths": line, "alpha": 0.8}
                x, y = points[chosen].T
                axes.scatter(x, y, 9, colours[chosen], rasterized=True, **style)
            axes.set(title=f"step {snapshot.step:,}", xticks=[], yticks=[], frame_on=False)
    *sources, target = usable[0].domains
    for by, names in (("domain", [*sources, f"{target} (target)"]), ("class", usable[0].classes)):
        if len(names) <= 20:
            dots = [Line2D([], [], ls="", marker="o", color=colour(n)) for n in range(len(names))]
            side_legend(figures[by][0], dots, names)
        caption = f"t-SNE of the features, by {by}. Crosses are target images"
        caption += "." if by == "domain" else "; grey ones have no label, or one of another class."
        yield Picture(f"tsne-by-{by}", caption, figures[by][0])

    figure, (axes,) = panels(1)
    series = [snapshot.step for snapshot in usable], list(map(class_separation, usable))
    curves(axes, symbols.SEPARATION, {"": series})
    caption = "How tightly the source features cluster by class. Higher is tighter."
    yield Picture("class-separation", caption, figure)


def class_bars(axes: Axes, names: list[str], bars: Mapping[str, np.ndarray], title: str) -> None:
    places, height = np.arange(len(names)), 0.8 / len(bars)
    drawn: list[Any] = []
    for n, values in enumerate(bars.values()):
        if len(names) <= MAX_NAMED_CLASSES:
            drawn.append(
                axes.barh(places - 0.4 + height * (n + 0.5), values, height, color=colour(n))
            )
        else:  # One outline is drawn far sooner than thousands of bars.
            style: Any = {"color": colour(n), "alpha": 1 / len(bars), "lw": 0, "rasterized": True}
            drawn.append(axes.fill_betweenx(places, values, step="mid", **style))
    axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
    if len(names) <= MAX_NAMED_CLASSES:
        axes.set_yticks(places, [short(name, 20) for name in names])
    else:
        axes.set_ylabel("class number")
    if len(bars) > 1:
        axes.legend(drawn, list(bars), loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def _confusion(
    labels: np.ndarray, predictions: np.ndarray, counts: np.ndarray, names: list[str], where: str
) -> Picture:
    """`counts` has the number of images for each pair of a label and a prediction."""
    right = np.bincount(labels, counts * (labels == predictions), len(names))
    recalls = right / np.maximum(np.bincount(labels, counts, len(names)), 1)
    block = math.ceil(len(names) / _MAX_CELLS_A_SIDE)
    confusion = np.zeros((math.ceil(len(names) / block),) * 2, int)
    np.add.at(confusion, (labels // block, predictions // block), counts)
    shares = confusion / np.maximum(confusion.sum(1, keepdims=True), 1)
    figure, (bars, matrix) = panels(2, 2, bars_height(names) + 1)
    class_bars(bars, names, {"": recalls}, "accuracy by class")
    bars.set(xlim=(0, 1), xlabel="share of the class that is predicted right")
    edge = len(confusion) * block - 0.5
    extent = -0.5, edge, edge, -0.5
    matrix.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest", extent=extent)
    matrix.set(title="confusion", xlabel="predicted", ylabel="true")
    if len(names) <= MAX_NAMED_CLASSES:
        ticks = [short(name, 20) for name in names]
        matrix.set_xticks(range(len(names)), ticks, rotation=45, ha="right")
        matrix.set_yticks(range(len(names)), ticks)
    for true, predicted in np.argwhere(confusion) if len(names) <= 12 else ():
        ink = "white" if shares[true, predicted] > 0.5 else "black"
        count = str(confusion[true, predicted])
        matrix.text(predicted, true, count, ha="center", va="center", color=ink, size=7)
    caption = f"On {where}. Colours are shares of the true class."
    if block > 1:
        caption += f" A cell joins {block} classes that follow each other."
    return Picture("classes", caption, figure)


def bars_height(names: list[str]) -> float:
    return min(7, max(2.7, 1 + 0.2 * len(names)))


def _embedded(features: np.ndarray) -> np.ndarray:
    if not np.ptp(features, axis=0).any():
        return np.zeros((len(features), 2))
    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0, max_iter=500)
    return tsne.fit_transform(features.astype(np.float32))

"""Every trial of a study over its steps, with those that were stopped or went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from msda_dist.reports import symbols
from msda_dist.reports.drawing import Picture, colour, panels, short, side_legend, smoothed
from msda_dist.studies.folder import Candidate, Row, Trial
from msda_dist.studies.results import StudyResults

_MAX_TARGETS, _MAX_NAMED, _MAX_VECTOR_LINES = 6, 30, 500
_LOSS, _ACCURACY = "loss/classification", "target/sample_accuracy"
_GREY = (0.7, 0.7, 0.7, 1.0)
_FAULT, _PRUNED = "collapsed, diverged or failed", "stopped by ASHA"
_ENDS: dict[str, Any] = {
    _FAULT: {"marker": "x", "color": "red", "markersize": 6},
    _PRUNED: {"marker": "s", "color": "black", "markersize": 4, "fillstyle": "none"},
}
_MAX_DRAWN_LOSS = 1e3
"""A loss of 1e12 would flatten every other curve, even on a logarithmic axis."""


class _Line(NamedTuple):
    trial: Trial
    colour: Any
    width: float
    end: str | None


def all_trials(
    results: StudyResults, rows: Mapping[str, Row], targets: Mapping[str, str]
) -> Iterator[Picture]:
    """A figure for each row that has several candidates, and one for all the other rows."""
    single = [(name, row.candidates[0]) for name, row in rows.items() if len(row.candidates) == 1]
    for name, row in rows.items():
        if len(row.candidates) > 1:
            named = [(_describe(row, candidate), candidate) for candidate in row.candidates]
            number = results.study.rows.index(row) + 1
            yield from _figure(
                results, targets, f"trials-{number}", name, named, results.winner(row)
            )
    subject = "the rows with one setting" if len(single) < len(rows) else "every row"
    yield from _figure(results, targets, "trials", subject, single, None)


def _describe(row: Row, candidate: Candidate) -> str:
    """A candidate's values. Where keys change one at a time, only the changed one is given."""
    values = candidate.values
    if row.kind == "sensitivity":
        values = {k: v for k, v in values.items() if v != row.candidates[0].values[k]}
    texts = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in values.items()}
    pairs = (f"{symbols.short_label(row.method, key)} = {text}" for key, text in texts.items())
    return ", ".join(pairs) or "the recipe's values"


def _figure(
    results: StudyResults,
    targets: Mapping[str, str],
    name: str,
    subject: str,
    candidates: Sequence[tuple[str, Candidate]],
    winner: Candidate | None,
) -> Iterator[Picture]:
    lines, legend = [], []
    for number, (label, candidate) in enumerate(candidates):
        is_named = candidate is winner or len(candidates) <= _MAX_NAMED
        ink, width = colour(number) if is_named else _GREY, 2.0 if candidate is winner else 0.9
        if is_named:
            label = f"chosen: {label}" if candidate is winner else label
            legend.append((label, Line2D([], [], color=ink, lw=width)))
        for trial in candidate.trials:
            end = _PRUNED if results.status(candidate, trial) == _PRUNED else None
            lines.append(_Line(trial, ink, width, _FAULT if results.fault(trial) else end))
    lines = sorted((n for n in lines if results.run(n.trial).lines), key=lambda line: line.width)
    if not (measures := _measures(results, lines)):
        return
    by_target = {f"all {len(targets):,} targets": lines}
    if len(targets) <= _MAX_TARGETS:
        by_target = {
            shown: [n for n in lines if n.trial.target == t] for t, shown in targets.items()
        }

    legend += [
        (e, Line2D([], [], ls="", **_ENDS[e])) for e in _ENDS if any(n.end == e for n in lines)
    ]
    height = max(2.6, 0.19 * min(len(legend), 21) / len(by_target))
    figure, axes = panels(len(by_target) * len(measures), len(measures), height)
    for number, (target, on_target) in enumerate(by_target.items()):
        for panel, (key, label) in zip(
            axes[number * len(measures) :], measures.items(), strict=False
        ):
            _draw(panel, results, on_target, key)
            panel.set(title=short(target), xlabel="step", ylabel=label)
    side_legend(figure, [handle for _, handle in legend], [label for label, _ in legend])
    caption = f"A line for each trial of {subject} that has logged a step ({len(lines):,})."
    caption += (
        " Scores and accuracy are on a fixed sample. A mark is at a trial's last logged step."
    )
    yield Picture(name, caption, figure)


def _measures(results: StudyResults, lines: Sequence[_Line]) -> dict[str, str]:
    """By logged key, the labels of the loss, a score that chooses and the accuracy, if logged."""
    logged = {key for line in lines for key in results.run(line.trial).logged()}
    scores = results.study.select, "class_ami", "infomax"
    score = next((name for name in scores if f"score/{name}" in logged), "infomax")
    labels = {_LOSS: "classification loss", f"score/{score}": symbols.SCORES[score]}
    return {k: v for k, v in (labels | {_ACCURACY: symbols.ACCURACY}).items() if k in logged}


def _draw(axes: Axes, results: StudyResults, lines: Sequence[_Line], key: str) -> None:
    paths, drawn = [], []
    for line in lines:
        steps, values = results.run(line.trial).series(key)
        if len(steps):
            values = values.clip(max=_MAX_DRAWN_LOSS) * (100 if key == _ACCURACY else 1)
            path = np.column_stack(smoothed((steps, values)))
            paths.append(np.vstack([path, (steps[-1], values[-1])]) if line.end else path)
            drawn.append(line)
    colours, widths = [line.colour for line in drawn], [line.width for line in drawn]
    if key == _LOSS and paths and max(p[:, 1].max() for p in paths) > 20:
        axes.set_yscale("log")
    is_large = len(paths) > _MAX_VECTOR_LINES
    collection = LineCollection(paths, colors=colours, linewidths=widths, rasterized=is_large)
    axes.add_collection(collection, autolim=False)
    if paths:  # The dots also show a trial that has a single point.
        last = np.array([path[-1] for path in paths])
        axes.scatter(last[:, 0], last[:, 1], 7, colours, zorder=2, rasterized=is_large)
        axes.update_datalim(np.vstack(paths))
        for end, style in _ENDS.items():
            axes.plot(*last[[line.end == end for line in drawn]].T, ls="", zorder=3, **style)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.autoscale_view()

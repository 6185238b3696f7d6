"""The figures of a study: a key against the result, and rows against each other over training."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from msda_dist.reports import symbols
from msda_dist.reports.analyses import class_separation
from msda_dist.reports.drawing import (
    Picture,
    Series,
    band,
    colour,
    curves,
    panels,
    short,
    side_legend,
    smoothed,
)
from msda_dist.runs.reader import RunReader
from msda_dist.studies.folder import Candidate, Row, as_typed
from msda_dist.studies.results import StudyResults

_THRESHOLD = "method.threshold"
_MAX_PANELS = 12

Read = Callable[[RunReader], Series]


def sensitivity(results: StudyResults, rows: Mapping[str, Row]) -> Iterator[Picture]:
    """Here and below, `rows` are those to draw, by the names to show."""
    study = results.study
    measure = symbols.ACCURACY if study.labelled else symbols.SCORES[results.among_methods]
    for name, row in rows.items():
        keys = row.candidates[0].values if row.candidates else {}
        swept = {key: _varying_only(results, row, key) for key in keys}
        swept = {key: found for key, found in swept.items() if len(found) > 1}
        if not any(results.columns(c)[-1] for candidates in swept.values() for c in candidates):
            continue
        figure, axes = panels(len(swept))
        for panel in axes[1:]:
            panel.sharey(axes[0])
        for panel, (key, candidates) in zip(axes, swept.items(), strict=True):
            _curve(panel, results, row, key, candidates)
            panel.set(xlabel=symbols.axis_label(row.method, key), ylabel=measure)
        others = {
            "sensitivity": "Other keys have the recipe's values. A dotted line marks this one's.",
            "grid": "The other keys have the winner's values.",
            "space": "Each point is a candidate, with its own values of the other keys.",
        }
        caption = f"{name}: the mean over targets against {', '.join(swept)}. {others[row.kind]}"
        if len(study.seeds) > 1:
            caption += " Bands and bars span one standard deviation over seeds, on each side."
        caption += (
            " A star is the chosen setting, a red ring one that collapsed or diverged, and a red "
            "cross one that has no figure, because a trial was stopped or is missing."
        )
        number = study.rows.index(row) + 1
        yield Picture(f"sensitivity-{number}", caption, _with_oracle_mark(figure, results))


def over_training(
    results: StudyResults, rows: Mapping[str, Row], targets: Mapping[str, str]
) -> Iterator[Picture]:
    """`targets` has the name to show for each target."""
    competing = {name: row for name, row in rows.items() if not row.trains_on_target_labels}
    winners = {name: winner for name, row in competing.items() if (winner := results.shown(row))}

    def by_target(
        name: str, caption: str, ylabel: str, read: Read, candidates: Mapping[str, Candidate]
    ) -> Iterator[Picture]:
        if figure := _by_target(results, targets, ylabel, candidates, read):
            if (seeds := len(results.study.seeds)) > 1:
                caption += (
                    f" Lines are means over {seeds} seeds, up to the last step that all have."
                )
                caption += " Bands span one standard deviation on each side."
            if len(targets) > _MAX_PANELS:
                caption += f" These are the first {_MAX_PANELS} of {len(targets):,} targets."
            yield Picture(name, caption, _with_oracle_mark(figure, results))

    caption = "Accuracy on a fixed sample of the target."
    yield from by_target("accuracy", caption, symbols.ACCURACY, _accuracy, winners)
    caption = "The variance of the source weights, whose mean is 1."
    read = partial(RunReader.series, key="weights/variance")
    yield from by_target("weight-variance", caption, symbols.WEIGHT_VARIANCE, read, winners)
    caption = "How tightly the source features cluster by class."
    yield from by_target("class-separation", caption, symbols.SEPARATION, _separation, winners)
    read = partial(RunReader.series, key="confident_share")
    for name, row in rows.items():
        if row.kind != "space" and _THRESHOLD in row.candidates[0].values:
            swept = _varying_only(results, row, _THRESHOLD)
            named = {f"τ = {as_typed(c.values[_THRESHOLD])}": c for c in swept}
            caption = f"{name}: the share of the target above τ."
            file = f"confident-share-{results.study.rows.index(row) + 1}"
            yield from by_target(file, caption, symbols.CONFIDENT_SHARE, read, named)


def _accuracy(run: RunReader) -> Series:
    steps, shares = run.series("target/sample_accuracy")
    return steps, 100 * shares


def _separation(run: RunReader) -> Series:
    snapshots = run.snapshots(6)
    return [snapshot.step for snapshot in snapshots], list(map(class_separation, snapshots))


def _varying_only(results: StudyResults, row: Row, key: str) -> list[Candidate]:
    """The candidates that differ from the row's reference in `key` alone, or all of a search."""
    reference = (results.winner(row) if row.kind == "grid" else None) or row.candidates[0]
    found = [
        candidate
        for candidate in row.candidates
        if row.kind == "space" or candidate.values | {key: None} == reference.values | {key: None}
    ]
    return sorted(found, key=lambda c: c.values[key]) if _is_numeric(found, key) else found


def _is_numeric(candidates: list[Candidate], key: str) -> bool:
    return all(type(candidate.values[key]) in (int, float) for candidate in candidates)


def _curve(
    axes: Axes, results: StudyResults, row: Row, key: str, candidates: list[Candidate]
) -> None:
    is_numeric = _is_numeric(candidates, key)
    places: list[Any] = [candidate.values[key] for candidate in candidates]
    if not is_numeric:
        names = list(dict.fromkeys(map(as_typed, places)))
        places = [names.index(as_typed(place)) for place in places]
        axes.set_xticks(range(len(names)), [short(name, 16) for name in names])
    elif min(places) > 0 and max(places) / min(places) > 15:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    by_seed = [results.columns(candidate)[-1] for candidate in candidates]
    means = [fmean(values) if values else np.nan for values in by_seed]
    spreads = [stdev(values) if len(values) > 1 else np.nan for values in by_seed]
    is_line, has_seeds = is_numeric and row.kind != "space", len(results.study.seeds) > 1
    # Points have bars too, because one between two gaps has no band.
    style = {"fmt": "o-" if is_line else "o", "elinewidth": 0.6, "color": colour(0)}
    axes.errorbar(places, means, spreads if has_seeds else None, **style)
    if is_line and has_seeds:
        band(axes, places, means, spreads, colour(0))
    winner = results.winner(row)
    for place, mean, candidate in zip(places, means, candidates, strict=True):
        if np.isnan(mean):
            axes.plot(place, 0.04, "x", color="red", transform=axes.get_xaxis_transform())
        elif any(map(results.fault, candidate.trials)):
            axes.plot(place, mean, "o", color="red", markersize=10, fillstyle="none")
        elif candidate is winner:
            axes.plot(place, mean, "*", color=colour(1), markersize=12, zorder=3)
        if row.kind == "sensitivity" and candidate is row.candidates[0]:
            axes.axvline(place, color="grey", lw=0.8, ls=":")


def _by_target(
    results: StudyResults,
    targets: Mapping[str, str],
    ylabel: str,
    candidates: Mapping[str, Candidate],
    read: Read,
) -> Figure | None:
    """A panel for each target with a line for each candidate, unless none has two points."""

    def line(candidate: Candidate, target: str) -> Series:
        return _over_seeds([read(results.run(t)) for t in candidate.trials if t.target == target])

    shown = list(targets)[:_MAX_PANELS]
    found = {name: [line(c, target) for target in shown] for name, c in candidates.items()}
    if not any(len(steps) > 1 for lines in found.values() for steps, *_ in lines):
        return None
    across, height = 2 if len(shown) == 4 else 3, 3.8 if len(found) > 12 else 2.8
    figure, axes = panels(len(shown), across, height)
    for number, (panel, target) in enumerate(zip(axes, shown, strict=True)):
        # Empty lines are drawn too, so that a row has the same colour in every figure.
        drawn = curves(panel, ylabel, {n: lines[number] for n, lines in found.items()}, False)
        panel.set_title(short(targets[target]))
    handles = dict(zip(found, drawn, strict=True))
    names = [name for name, lines in found.items() if any(len(steps) for steps, *_ in lines)]
    side_legend(figure, [handles[name] for name in names], names)
    return figure


def _over_seeds(seeds: list[Series]) -> Series:
    """The mean and, of several seeds, the standard deviation, at the steps that all have logged."""
    by_step = [dict(zip(*series, strict=True)) for series in seeds]
    steps = np.array([step for step in by_step[0] if all(step in values for values in by_step)])
    # Each seed is smoothed first, so that the band is not the noise of single batches.
    lines = [smoothed((steps, np.array([values[step] for step in steps]))) for values in by_step]
    values = np.array([values for _, values in lines])
    spread = [values.std(0, ddof=1)] if len(seeds) > 1 else []
    return lines[0][0], values.mean(0), *spread


def _with_oracle_mark(figure: Figure, results: StudyResults) -> Figure:
    if results.study.select == "oracle":
        figure.supxlabel("ORACLE: settings chosen by target accuracy", color="red", size=9)
    return figure

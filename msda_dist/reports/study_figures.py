"""The figures of a study: a key against the result, and rows against each other over training."""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean, stdev
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from msda_dist.reports.analyses import class_separation
from msda_dist.reports.drawing import (
    Picture,
    Series,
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


def sensitivity(results: StudyResults) -> Iterator[Picture]:
    study = results.study
    measure = "accuracy, %" if study.labelled else results.among_methods
    for number, row in enumerate(study.rows, 1):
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
            panel.set(xlabel=key, ylabel=measure if panel in axes[::3] else "")
        others = {
            "sensitivity": "Other keys have the recipe's values. A dotted line marks this one's.",
            "grid": "The other keys have the winner's values.",
            "space": "Each point is a candidate, with its own values of the other keys.",
        }
        caption = f"{row.label}: the mean over targets against each key. {others[row.kind]}"
        if len(study.seeds) > 1:
            caption += " Bars are standard deviations over seeds."
        caption += (
            " A star is the chosen setting, a red ring one that collapsed or diverged, and a red "
            "cross one that lacks a trial."
        )
        yield Picture(f"sensitivity-{number}", caption, _with_oracle_mark(figure, results))


def over_training(results: StudyResults) -> Iterator[Picture]:
    rows = [row for row in results.study.rows if not row.trains_on_target_labels]
    winners = {row.label: winner for row in rows if (winner := results.shown(row))}

    def logged(key: str) -> Read:
        return lambda run: run.series(key)

    def separation(run: RunReader) -> Series:
        snapshots = run.snapshots(6)
        return np.array([snapshot.step for snapshot in snapshots]), list(
            map(class_separation, snapshots)
        )

    of_winners = {
        "accuracy": "Accuracy on a fixed sample of the target",
        "weight-variance": "The variance of the source weights, whose mean is 1",
        "class-separation": "The Calinski-Harabasz index of source features by class",
    }
    readers = logged("target/sample_accuracy"), logged("weights/variance"), separation
    for (name, caption), read in zip(of_winners.items(), readers, strict=True):
        yield from _by_target(results, name, caption, winners, read)
    for number, row in enumerate(results.study.rows, 1):
        if row.kind != "space" and _THRESHOLD in row.candidates[0].values:
            swept = _varying_only(results, row, _THRESHOLD)
            named = {f"τ = {as_typed(c.values[_THRESHOLD])}": c for c in swept}
            caption = f"{row.label}: the share of the target above τ"
            name = f"confident-share-{number}"
            yield from _by_target(results, name, caption, named, logged("confident_share"))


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
    style = "o-" if is_numeric and row.kind != "space" else "o"
    has_seeds = len(results.study.seeds) > 1
    axes.errorbar(places, means, spreads if has_seeds else None, fmt=style, capsize=2)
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
    results: StudyResults, name: str, caption: str, candidates: Mapping[str, Candidate], read: Read
) -> Iterator[Picture]:
    """A panel for each target with a line for each candidate, unless no run has the series."""

    def line(candidate: Candidate, target: str) -> Series:
        return _mean([read(results.run(t)) for t in candidate.trials if t.target == target])

    targets = results.study.targets[:_MAX_PANELS]
    found = {label: [line(c, target) for target in targets] for label, c in candidates.items()}
    found = {n: lines for n, lines in found.items() if any(len(steps) for steps, _ in lines)}
    if not found:
        return
    across, height = 2 if len(targets) == 4 else 3, 3.8 if len(found) > 12 else 2.8
    figure, axes = panels(len(targets), across, height)
    for number, (panel, target) in enumerate(zip(axes, targets, strict=True)):
        drawn = curves(
            panel, target, {n: lines[number] for n, lines in found.items()}, legend=False
        )
    side_legend(figure, drawn, list(found))
    caption += ". Lines are means over seeds."
    if len(results.study.targets) > len(targets):
        caption += f" These are the first {len(targets)} of {len(results.study.targets):,} targets."
    yield Picture(name, caption, _with_oracle_mark(figure, results))


def _mean(seeds: list[Series]) -> Series:
    """The mean over seeds, at the steps that every seed has reached."""
    by_step = [dict(zip(*series, strict=True)) for series in seeds]
    steps = np.array([step for step in by_step[0] if all(step in values for values in by_step)])
    return smoothed(
        (steps, np.array([fmean(values[step] for values in by_step) for step in steps]))
    )


def _with_oracle_mark(figure: Figure, results: StudyResults) -> Figure:
    if results.study.select == "oracle":
        figure.supxlabel("ORACLE: settings chosen by target accuracy", color="red", size=9)
    return figure

"""The papers' analyses of one run. Each appears for any method that records what it needs."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from msda_dist.reports import symbols
from msda_dist.reports.analyses import PERCENTILES, domain_preference, pseudo_labels
from msda_dist.reports.drawing import Picture, colour, curves, panels, short, side_legend, smoothed
from msda_dist.reports.run_figures import class_bars
from msda_dist.runs.folder import SNAPSHOTS
from msda_dist.runs.reader import RunReader
from msda_dist.runs.snapshots import Snapshot, thumbnails
from msda_dist.studies.folder import as_typed

_SCORE = "scores/manager"
_MEAN_WEIGHT = "weights/mean/"
_MAX_RANKED_CLASSES, _IMAGES_PER_STRIP = 8, 5
_MAX_SOURCES = 10


def source_weights(run: RunReader, snapshots: list[Snapshot]) -> Iterator[Picture]:
    if run.logged("weights/variance"):
        figure, (means, variance, effective) = panels(3)
        keys = sorted(run.logged(_MEAN_WEIGHT))
        overall = [fmean(line[key] for line in run.lines if key in line) for key in keys]
        shown = [keys[n] for n in _extremes(np.array(overall))]
        by_source = {key.removeprefix(_MEAN_WEIGHT): smoothed(run.series(key)) for key in shown}
        curves(means, "mean weight w of a source", by_source)
        means.axhline(1, color="grey", lw=0.8, ls=":")
        curves(variance, symbols.WEIGHT_VARIANCE, {"": smoothed(run.series("weights/variance"))})
        share = smoothed(run.series("weights/effective_share"))
        curves(effective, "effective share of the batch", {"": share})
        caption = "The weights of source images. Over a whole batch their mean is always 1."
        caption += _about_extremes(len(keys))
        yield Picture("weights", caption, figure)
    if snapshots and _SCORE in snapshots[-1].rows:
        yield _preference(snapshots[-1])
        if images := thumbnails(run.folder / SNAPSHOTS):
            yield _ranked(snapshots[-1], images)


def self_training(run: RunReader, snapshots: list[Snapshot]) -> Iterator[Picture]:
    threshold = run.record["config"].get("method.threshold")
    if threshold is None or not run.logged("confident_share"):
        return
    figure, axes = panels(3 if snapshots else 1, height=3.2)
    is_fixed = isinstance(threshold, int | float)
    steps = [snapshot.step for snapshot in snapshots]
    found = [pseudo_labels(snapshot, threshold if is_fixed else 0) for snapshot in snapshots]
    passed = [c.sum() / s.in_target.sum() for (c, _), s in zip(found, snapshots, strict=True)]
    shares = {"training batches": smoothed(run.series("confident_share"))}
    shares |= {"fixed sample": (steps, passed)} if snapshots and is_fixed else {}
    curves(axes[0], symbols.CONFIDENT_SHARE, shares)
    axes[0].set(ylim=(0, 1.02), title=f"τ = {as_typed(threshold)}")
    caption = "The target's pseudo-labels."
    if snapshots:
        last, (counts, _) = snapshots[-1], found[-1]
        accuracies = steps, [100 * right for _, right in found]
        curves(axes[1], "pseudo-label accuracy (%)", {"": accuracies})
        axes[1].set_ylim(0, 102)
        balance, labels = {"pseudo-labels": counts / max(1, counts.sum())}, last.target("labels")
        if (labels >= 0).any():
            true_counts = np.bincount(labels[labels >= 0], minlength=len(counts))
            balance["true labels"] = true_counts / len(labels)
        else:
            axes[1].text(0.5, 0.5, "no target labels", ha="center", transform=axes[1].transAxes)
            axes[1].set_axis_off()
        class_bars(axes[2], last.classes, balance, f"class balance at step {last.step:,}")
        axes[2].set_xlabel("share of the images")
        caption += " Accuracy and balance are those of the fixed sample, without augmentation."
        caption += "" if is_fixed else " Since τ moves, all its predictions count."
    yield Picture("pseudo-labels", caption, figure)


def _preference(snapshot: Snapshot) -> Picture:
    shares = domain_preference(snapshot, _SCORE)
    shown = _extremes(shares.mean(0))
    shares, sources = shares[:, shown], [snapshot.domains[n] for n in shown]
    figure, (axes,) = panels(1)
    places, width = np.arange(len(PERCENTILES)), 0.8 / len(sources)
    bars = [
        axes.bar(places - 0.4 + width * (n + 0.5), shares[:, n], width, color=colour(n))
        for n in range(len(sources))
    ]
    even = [1 - level / 100 for level in PERCENTILES]
    axes.hlines(even, places - 0.45, places + 0.45, "black", "dotted", linewidth=1)
    axes.set_xticks(places, [f"above the {level}th" for level in PERCENTILES])
    axes.set_title("domain preference")
    axes.set(xlabel="percentile of all scores G(x)", ylabel="share of the source")
    side_legend(figure, bars, sources)
    caption = (
        f"The manager's scores at step {snapshot.step:,}, on an equal sample of each source. "
        "With no preference, all bars would reach the dotted lines."
    )
    caption += _about_extremes(len(snapshot.domains) - 1)
    return Picture("domain-preference", caption, figure)


def _extremes(preferences: np.ndarray) -> list[int]:
    """The sources to draw: all, or those with the highest and the lowest `preferences`."""
    order, half = np.argsort(-preferences).tolist(), _MAX_SOURCES // 2
    return sorted(order) if len(order) <= _MAX_SOURCES else order[:half] + order[-half:]


def _about_extremes(sources: int) -> str:
    if sources <= _MAX_SOURCES:
        return ""
    return f" Of the {sources:,} sources, the {_MAX_SOURCES // 2} highest and lowest are drawn."


def _ranked(snapshot: Snapshot, images: dict[int, np.ndarray]) -> Picture:
    labels, ids = snapshot.source("labels"), snapshot.source("ids")
    order, target_labels = np.argsort(-snapshot.source(_SCORE)), snapshot.target("labels")
    is_labelled = (target_labels >= 0).any()
    target_classes = target_labels if is_labelled else snapshot.target("probabilities").argmax(1)
    counts = np.bincount(labels)
    shown = sorted(n for n in np.argsort(-counts)[:_MAX_RANKED_CLASSES] if counts[n])
    figure = Figure((10.5, 0.4 + 0.68 * len(shown)), layout="constrained")
    grid = figure.subplots(len(shown), 3, squeeze=False)
    blank = np.full_like(next(iter(images.values())), 255)
    for row, label in zip(grid, shown, strict=True):
        ranked = ids[order][labels[order] == label]
        count = min(_IMAGES_PER_STRIP, max(1, len(ranked) // 2))
        examples = snapshot.target("ids")[target_classes == label][:_IMAGES_PER_STRIP]
        groups = ranked[:count], ranked[::-1][:count], examples
        for axes, members in zip(row, groups, strict=True):
            strip = [images.get(n, blank) for n in members] + [blank] * (
                _IMAGES_PER_STRIP - len(members)
            )
            framed = [np.pad(p, ((0, 0), (0, 1), (0, 0)), constant_values=255) for p in strip]
            axes.imshow(np.hstack(framed))
            axes.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(short(snapshot.classes[label], 16), rotation=0, ha="right", va="center")
    titles = "highest ranked", "lowest ranked", "target" if is_labelled else "target, as predicted"
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    caption = f"Source images by the manager's score at step {snapshot.step:,}"
    return Picture("ranked-images", f"{caption}, beside the target's.", figure)

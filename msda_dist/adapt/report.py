"""The verdict, as lines for the terminal and as a page."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from msda_dist.adapt.folder import LABELLING_PAGE, RUNS, SAMPLE
from msda_dist.adapt.target import THUMBNAIL, Target
from msda_dist.adapt.verdict import Verdict, further_warnings
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.features.linear import shares_of
from msda_dist.randomness import permutation
from msda_dist.reports.drawing import MOST_CLASSES, Picture, panels, short
from msda_dist.reports.formats import TextTable
from msda_dist.reports.page import Content, Glance, write_page
from msda_dist.reports.run_figures import bars_height, class_bars
from msda_dist.serving.card import (
    NEEDS_LABELS,
    NOT_USABLE,
    READY,
    STATUS_WORDS,
    beside_baseline,
    span,
)
from msda_dist.settings import Values

_SHOWN, _ACROSS, _OF_A_CLASS = 24, 8, 10
_MOST_SOURCES = 20
_TONES = {READY: "good", NEEDS_LABELS: "doubtful", NOT_USABLE: "bad"}
CONFUSION = "confusion"


def summary(verdict: Verdict) -> list[str]:
    status = verdict["status"]
    lines = [
        f"{STATUS_WORDS[status]} (status: {status}). Verdict: {verdict['verdict']}. The exported "
        f"model is `{verdict['candidate']}`.",
        *verdict["reasons"],
        *verdict["chosen_because"],
    ]
    if not verdict["measured"]:
        note = f" {verdict['estimate']['note']}" if verdict["estimate"] else ""
        lines.append(f"Accuracy on the target: {_accuracy(None, verdict['estimate'])}.{note}")
    rows = beside_baseline(_exported(verdict), verdict["held_out"])
    for ours, theirs in zip(rows[::2], rows[1::2], strict=True):
        lines.append(
            f"On {ours[0]}: accuracy {ours[2]} and balanced accuracy {ours[3]}, where {theirs[1]} "
            f"has {theirs[2]} and {theirs[3]}."
        )
    for name, site in verdict.get("sites", {}).items():
        accuracy = _accuracy(site["measured"], site["estimate"])
        lines.append(f"On '{name}': {site['status']}; accuracy {accuracy}. {site['reasons'][0]}")
    if old := [f"{name} {own['accuracy']:.0%}" for name, own in verdict["old_sites"].items()]:
        more = ", …" if len(old) > _MOST_SOURCES else ""
        lines.append(f"Held-out accuracy by source: {', '.join(old[:_MOST_SOURCES])}{more}.")
    return lines


def _exported(verdict: Verdict) -> Values | None:
    """The exported model's scores on the sample's labels."""
    return verdict["measured"] and verdict["measured"][verdict["model"]]


def _accuracy(measured: Values | None, estimate: Values | None) -> str:
    if measured:
        return span(measured["accuracy"])
    return f"about {span(estimate)}" if estimate else "not measured"


def write_report(
    out: Path,
    verdict: Verdict,
    target: Target,
    predictions: np.ndarray,
    confidences: np.ndarray,
    shares: np.ndarray,
) -> Path:
    """`shares` are those of the sources' classes."""
    notes = verdict["data_notes"] or ["No problem was found in the data."]
    sections = {
        "Verdict": summary(verdict)[1:],
        "With labels": _with_labels(verdict),
        "What it finds": _by_class(target, predictions),
        "Classes and sources": _classes_and_sources(verdict, target, predictions, shares),
        "Least certain images": _least_certain(target, predictions, confidences),
        "Data": [verdict["read"], *notes],
        "Training": _training(verdict),
    }
    title = f"A model for {target.name}"
    return write_page(out, title, further_warnings(verdict), sections, _glance(verdict))


def _glance(verdict: Verdict) -> Glance:
    status, measured = verdict["status"], _exported(verdict)
    detail = {
        READY: "measured with your labels" if measured else "no sign of trouble, but not measured",
        NEEDS_LABELS: "label the sample before you use it",
        NOT_USABLE: "do not deploy this model",
    }[status]
    figures = {"accuracy": _accuracy(measured, verdict["estimate"])}
    if measured:
        baseline = measured["baseline"]
        figures["balanced accuracy"] = span(measured["balanced_accuracy_interval"])
        figures[f"always '{short(baseline['name'], 20)}'"] = (
            f"{baseline['accuracy']:.0%}, balanced {baseline['balanced_accuracy']:.0%}"
        )
    figures["model"] = verdict["candidate"]
    figures["labels learnt from"] = f"{verdict['labels']['trained_on']:,}"
    return Glance(_TONES[status], f"{STATUS_WORDS[status]}: {detail}", figures)


def _with_labels(verdict: Verdict) -> Iterator[Content]:
    if not (measured := verdict["measured"]):
        yield (
            f"To teach the model and to measure it, label the images in {LABELLING_PAGE}, or type "
            f"their classes into {SAMPLE} ('{OTHER}' for none), and run the same command again."
        )
        return
    classes = measured[verdict["model"]]["classes"]
    if measured["confusion"]:
        yield _confusion(np.array(measured["confusion"]), list(classes))
    caption = f"From {measured['labelled']:,} labels, reweighted to the target, with 95% intervals."
    rows = [[name, span(own["recall"]), span(own["precision"])] for name, own in classes.items()]
    yield TextTable(caption, [["class", "recall", "precision"], *rows])
    marks = {verdict["candidate"]: " (exported)"}
    rows = [
        [name + marks.get(name, ""), span(own["accuracy"]), f"{own['macro_f1']:.0%}"]
        for name, own in measured["candidates"].items()
    ]
    yield TextTable("Every candidate, on those labels.", [["", "accuracy", "mean F1"], *rows])


def _confusion(counts: np.ndarray, names: list[str]) -> Picture:
    counts = counts if counts[-1].any() else counts[:-1]
    side = min(10.5, 3 + 0.25 * len(names))
    axes = (figure := Figure((side + 1, side), layout="constrained")).add_subplot()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xlabel="predicted", ylabel="your label")
    if len(names) <= MOST_CLASSES:
        shown = [short(name, 20) for name in (*names, OTHER)]
        axes.set_xticks(range(len(names)), shown[:-1], rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), shown[: len(counts)])
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)
    caption = "The sample's images. It has more of the disputed ones than the target does."
    return Picture(CONFUSION, caption, figure)


def _by_class(target: Target, predictions: np.ndarray) -> Iterator[Content]:
    counts, order = np.bincount(predictions), permutation(len(predictions), "report")
    shown = np.sort(
        np.argsort(-counts, kind="stable")[: min(MOST_CLASSES, np.count_nonzero(counts))]
    )
    cell = THUMBNAIL + 4
    sheet = np.full((cell * len(shown), cell * _OF_A_CLASS, 3), 255, np.uint8)
    for line, label in enumerate(shown):
        rows = order[predictions[order] == label][:_OF_A_CLASS].tolist()
        for place, picture in enumerate(target.thumbnails(rows)):
            sheet[line * cell :, place * cell :][:THUMBNAIL, :THUMBNAIL] = picture
    axes = (figure := Figure((10.5, 0.92 * len(shown) + 0.1), layout="constrained")).add_subplot()
    axes.imshow(sheet)
    names = [f"{short(target.classes[n], 16)}\n{counts[n]:,} images" for n in shown]
    axes.set_yticks(cell * (np.arange(len(shown)) + 0.5), names)
    axes.set(xticks=[], frame_on=False)
    axes.tick_params(length=0)
    which = "" if len(shown) == np.count_nonzero(counts) else f" of the {len(shown)} commonest"
    caption = f"Random images of each predicted class{which}. Errors hide among confident ones."
    yield Picture("by-class", caption, figure)


def _classes_and_sources(
    verdict: Verdict, target: Target, predictions: np.ndarray, of_sources: np.ndarray
) -> Iterator[Content]:
    names, sources = list(target.classes), verdict["resemblance"]
    figure, (left, right) = panels(2, 2, bars_height(names) + 1)
    shares = {
        "predicted for the target": shares_of(predictions, len(names)),
        "sources' labels": of_sources,
    }
    class_bars(left, names, shares, "classes' shares")
    bars = {"": np.array(list(sources.values()))}
    class_bars(right, list(sources), bars, "which sources resemble the target")
    right.set_xlim(0, 1)
    caption = (
        "Right: the share of target images whose most similar source image is in each source, "
        "among equally many of each."
    )
    yield Picture("classes-and-sources", caption, figure)


def _least_certain(
    target: Target, predictions: np.ndarray, confidences: np.ndarray
) -> Iterator[Content]:
    rows = np.argsort(confidences, kind="stable")[:_SHOWN].tolist()
    lines = -(-len(rows) // _ACROSS)
    figure = Figure((10.5, 1.6 * lines), layout="constrained")
    table = [["", "image", "class", "confidence"]]
    for number, (row, picture) in enumerate(zip(rows, target.thumbnails(rows), strict=True), 1):
        name, confidence = target.classes[predictions[row]], confidences[row]
        axes = figure.add_subplot(lines, _ACROSS, number)
        axes.imshow(picture)
        axes.set_title(f"{number}. {short(name, 11)} {confidence:.0%}", size=8)
        axes.set(xticks=[], yticks=[], frame_on=False)
        table.append([str(number), target.images.paths[row], name, f"{confidence:.0%}"])
    yield Picture("least-certain", "The exported model's class, and its confidence.", figure)
    yield TextTable("Their files.", table)


def _training(verdict: Verdict) -> Iterator[Content]:
    yield verdict["training"]
    if None in (held_out := verdict["signs"]["held_out_accuracy"]).values():
        yield (
            "No source image was read. The given model's class statistics stood in for them, and "
            "`source_only` is that model as it was."
        )
        return
    rows = [[f"{run}/", f"{held_out[run]:.1%}"] for run in RUNS]
    caption = "Each is a run folder, whose curves 'msda report' draws."
    yield TextTable(caption, [["run", "accuracy on held-out source images"], *rows])

"""The verdict, as lines for the terminal and as a page."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from msda_dist.adapt.folder import EXPORT, LABELLING_PAGE, RUNS, SAMPLE
from msda_dist.adapt.outcome import Background, Outcome
from msda_dist.adapt.ranking import RECALLS, Ranking
from msda_dist.adapt.scores import Interval, Scores
from msda_dist.adapt.target import THUMBNAIL, Target
from msda_dist.adapt.verdict import ESTIMATE_NOTE, Estimate, Verdict
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.features.grouping import class_shares
from msda_dist.progress import first_few
from msda_dist.randomness import permutation
from msda_dist.reports.cells import TextTable
from msda_dist.reports.drawing import MAX_NAMED_CLASSES, Picture, panels, short
from msda_dist.reports.page import FIGURES, REPORT, Content, Glance, write_page
from msda_dist.reports.run_figures import bars_height, class_bars
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY, STATUS_WORDS, span
from msda_dist.storage import ownership

_SHOWN, _ACROSS, _OF_A_CLASS = 24, 8, 10
_MAX_SOURCES = 20
_TONES = {READY: "good", NEEDS_LABELS: "doubtful", NOT_USABLE: "bad"}
_CURVES_ACROSS = 4
CONFUSION, CURVES = "confusion", "curves"


def report(outcome: Outcome, say: Callable[[str], None]) -> None:
    """Write the page, and say the closing lines."""
    out, verdict, background = outcome.request.out, outcome.verdict, outcome.background
    arrays = outcome.predictions, outcome.confidences, outcome.class_prior
    write_report(out, verdict, background, outcome.target, *arrays)
    say("\n".join(closing_lines(verdict, background, out)))


def closing_lines(verdict: Verdict, background: Background, out: Path) -> Iterator[str]:
    yield ""
    if background.read:
        yield background.read
    yield (
        f"{STATUS_WORDS[verdict.status]} (status: {verdict.status}). Verdict: {verdict.word}. The "
        f"exported model is `{verdict.candidate}`."
    )
    yield from _explanation(verdict)
    yield from (f"Warning: {text}" for text in verdict.further_warnings)
    if count := len(background.data_notes):
        yield f"There are {count} warning(s) about the data, above and in the report."
    yield f"The model is in {out / EXPORT}, and the report is {out / REPORT}"
    if not verdict.measured or verdict.status == NEEDS_LABELS:
        yield (
            f"To teach it and measure it, label the images in {out / LABELLING_PAGE} or in "
            f"{out / SAMPLE}, and run this again."
        )


def _explanation(verdict: Verdict) -> Iterator[str]:
    yield from (*verdict.reasons, *verdict.chosen_because)
    if not verdict.measured:
        note = f" {ESTIMATE_NOTE}" if verdict.estimate else ""
        yield f"Accuracy on the target: {_accuracy(None, verdict.estimate)}.{note}"
    for scores, images in (
        (verdict.scores, "labelled target"),
        (verdict.held_out, "held-out source"),
    ):
        if scores:
            baseline = scores.baseline
            yield (
                f"On {scores.labelled:,} {images} images: accuracy {_span(scores.accuracy)} and "
                f"balanced accuracy {_span(scores.balanced_accuracy)}, where always "
                f"'{baseline.name}' has {baseline.accuracy:.0%} and "
                f"{baseline.balanced_accuracy:.0%}."
            )
    for name, site in verdict.sites.items():
        accuracy = _accuracy(site.measured, site.estimate)
        yield f"On '{name}': {site.status}; accuracy {accuracy}. {site.findings[0].reason}"
    if old := [f"{name} {found.accuracy:.0%}" for name, found in verdict.old_sites.items()]:
        yield f"Held-out accuracy by source: {first_few(old, _MAX_SOURCES)}."


def _span(interval: Interval | None) -> str:
    return span(interval and interval._asdict())


def _accuracy(measured: Scores | None, estimate: Estimate | None) -> str:
    if measured:
        return _span(measured.accuracy)
    return f"about {span(asdict(estimate))}" if estimate else "not measured"


def remove_report(out: Path) -> None:
    of_labels = [file for name in (CONFUSION, CURVES) for file in (out / FIGURES).glob(f"{name}.*")]
    for stale in out / REPORT, *of_labels:
        ownership.remove(stale, ownership.always)


def write_report(
    out: Path,
    verdict: Verdict,
    background: Background,
    target: Target,
    predictions: np.ndarray,
    confidences: np.ndarray,
    class_prior: np.ndarray,
) -> None:
    notes = background.data_notes or ["No problem was found in the data."]
    sections = {
        "Verdict": _explanation(verdict),
        "With labels": _with_labels(verdict),
        "What it finds": _by_class(target, predictions),
        "Classes and sources": _classes_and_sources(verdict, target, predictions, class_prior),
        "Least certain images": _least_certain(target, predictions, confidences),
        "Data": iter([background.read, *notes]),
        "Training": _training(background),
    }
    title = f"A model for {target.name}"
    write_page(out, title, verdict.further_warnings, sections, _glance(verdict))


def _glance(verdict: Verdict) -> Glance:
    status, scores = verdict.status, verdict.scores
    detail = {
        READY: "measured with your labels" if scores else "no sign of trouble, but not measured",
        NEEDS_LABELS: "label the sample before you use it",
        NOT_USABLE: "do not deploy this model",
    }[status]
    figures = {"accuracy": _accuracy(scores, verdict.estimate)}
    if scores:
        figures["balanced accuracy"] = _span(scores.balanced_accuracy)
        figures[f"always '{short(scores.baseline.name, 20)}'"] = (
            f"{scores.baseline.accuracy:.0%}, balanced {scores.baseline.balanced_accuracy:.0%}"
        )
    figures["model"] = verdict.candidate
    figures["labels learnt from"] = f"{verdict.labels_trained_on:,}"
    return Glance(_TONES[status], f"{STATUS_WORDS[status]}: {detail}", figures)


def _with_labels(verdict: Verdict) -> Iterator[Content]:
    measured, scores = verdict.measured, verdict.scores
    if not (measured and scores):
        yield (
            f"To teach the model and to measure it, label the images in {LABELLING_PAGE}, or type "
            f"their classes into {SAMPLE} ('{OTHER}' for none), and run the same command again."
        )
        return
    if measured.confusion:
        yield _confusion(np.array(measured.confusion), list(scores.recall))
    caption = f"From {scores.labelled:,} labels, reweighted to the target, with 95% intervals."
    aurocs = {name: ranking.auroc for name, ranking in measured.rankings.items()}
    rows = [
        [name, _span(recall), _span(scores.precision[name]), _auroc(aurocs.get(name))]
        for name, recall in scores.recall.items()
    ]
    yield TextTable(caption, [["class", "recall", "precision", "AUROC"], *rows])
    if measured.rankings:
        yield _curves(measured.rankings, scores)
    exported = " (exported, after lowering thresholds)" if verdict.thresholds else " (exported)"
    marks = {verdict.candidate: exported}
    rows = [
        [name + marks.get(name, ""), _span(found.accuracy), f"{found.macro_f1:.0%}"]
        for name, found in measured.candidates.items()
    ]
    yield TextTable("Every candidate, on those labels.", [["", "accuracy", "mean F1"], *rows])


def _auroc(found: Interval | None) -> str:
    return f"{found.value:.2f} ({found.low:.2f} to {found.high:.2f})" if found else "–"


def _curves(rankings: Mapping[str, Ranking], scores: Scores) -> Picture:
    names = sorted(rankings, key=lambda name: rankings[name].auroc.value)[:MAX_NAMED_CLASSES]
    across = min(len(names), _CURVES_ACROSS)
    lines = -(-len(names) // across)
    figure = Figure((2.6 * across + 0.4, 2.4 * lines + 0.2), layout="constrained")
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, across, number)
        axes.plot(RECALLS, rankings[name].precisions)
        if (recall := scores.recall[name]) and (precision := scores.precision[name]):
            axes.plot(recall.value, precision.value, "ko")
        axes.set_title(f"{short(name, 16)}: AUROC {rankings[name].auroc.value:.2f}", size=10)
        axes.set(xlim=(0, 1.04), ylim=(0, 1.04), xlabel="recall", ylabel="precision")
    which = "each class" if len(names) == len(rankings) else f"the {len(names)} weakest classes"
    caption = (
        f"The best precision at each recall, for {which}. The dot is the exported model. "
        "--require recall:CLASS=VALUE moves it along the curve."
    )
    return Picture(CURVES, caption, figure)


def _confusion(counts: np.ndarray, names: list[str]) -> Picture:
    counts = counts if counts[-1].any() else counts[:-1]
    side = min(10.5, 3 + 0.25 * len(names))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.add_subplot()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xlabel="predicted", ylabel="your label")
    if len(names) <= MAX_NAMED_CLASSES:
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
        np.argsort(-counts, kind="stable")[: min(MAX_NAMED_CLASSES, np.count_nonzero(counts))]
    )
    cell = THUMBNAIL + 4
    sheet = np.full((cell * len(shown), cell * _OF_A_CLASS, 3), 255, np.uint8)
    for line, label in enumerate(shown):
        rows = order[predictions[order] == label][:_OF_A_CLASS].tolist()
        for place, picture in enumerate(target.thumbnails(rows)):
            sheet[line * cell :, place * cell :][:THUMBNAIL, :THUMBNAIL] = picture
    figure = Figure((10.5, 0.92 * len(shown) + 0.1), layout="constrained")
    axes = figure.add_subplot()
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
    names, sources = list(target.classes), verdict.resemblance
    figure, (left, right) = panels(2, 2, bars_height(names) + 1)
    shares = {
        "predicted for the target": class_shares(predictions, len(names)),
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


def _training(background: Background) -> Iterator[Content]:
    yield background.training
    held_out = background.held_out_accuracy
    if None in held_out.values():
        yield (
            "No source image was read. The given model's class statistics stood in for them, and "
            "`source_only` is that model as it was."
        )
        return
    rows = [[f"{run}/", f"{held_out[run]:.1%}"] for run in RUNS]
    caption = "Each is a run folder, whose curves 'msda report' draws."
    yield TextTable(caption, [["run", "accuracy on held-out source images"], *rows])

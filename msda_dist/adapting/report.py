"""The verdict, as lines for the terminal and as a page."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.folder import CANDIDATES, SAMPLE
from msda_dist.adapting.sample import OTHER
from msda_dist.adapting.target import Target
from msda_dist.adapting.verdict import Verdict
from msda_dist.reports.drawing import Picture, panels, short
from msda_dist.reports.formats import TextTable
from msda_dist.reports.page import Content, write_page
from msda_dist.reports.run_figures import bars_height, class_bars

_NAMES = dict(zip(CANDIDATES, ("source-only", "adapted"), strict=True))
_SHOWN, _ACROSS = 24, 8


def summary(verdict: Verdict) -> list[str]:
    model, estimate = verdict["model"], verdict["estimate"]
    lines = [f"Verdict: {verdict['verdict']}. The exported model is the {_NAMES[model]} one."]
    lines += verdict["reasons"]
    if measured := verdict["measured"]:
        return [*lines, f"Accuracy, from the labels: {_span(measured[model]['accuracy'])}."]
    span = _span({"value": estimate["accuracy"], **estimate})
    return [*lines, f"Accuracy on the target: about {span}. {estimate['note']}"]


def further_warnings(verdict: Verdict) -> list[str]:
    return [each["text"] for each in verdict["warnings"] if each["text"] not in verdict["reasons"]]


def write_report(out: Path, verdict: Verdict, evidence: Evidence, target: Target) -> Path:
    chosen = CANDIDATES.index(verdict["model"])
    sections = {
        "Verdict": summary(verdict),
        "With labels": _with_labels(verdict),
        "Classes and sources": [_classes_and_sources(verdict, evidence, target)],
        "Least certain images": _least_certain(evidence, chosen, target),
        "Data": verdict["data_notes"] or ["No problem was found in the data."],
        "Training": _training(verdict),
    }
    return write_page(out, f"A model for {target.name}", further_warnings(verdict), sections)


def _with_labels(verdict: Verdict) -> Iterator[Content]:
    if not (measured := verdict["measured"]):
        yield (
            f"To measure the accuracy, open {SAMPLE}, type the class of each image that it names "
            f"in the column 'label' ('{OTHER}' if it has none), and run the same command again."
        )
        return
    scores = [measured[name] for name in CANDIDATES]
    rows = [["accuracy", *(_span(each["accuracy"]) for each in scores)]]
    rows += [
        [f"{name}: {score}", *(_span(each["classes"][name][score]) for each in scores)]
        for name in scores[0]["classes"]
        for score in ("recall", "precision")
    ]
    caption = f"From {measured['labelled']:,} labels, reweighted to the target, with 95% intervals."
    yield TextTable(caption, [["", *_NAMES.values()], *rows])


def _classes_and_sources(verdict: Verdict, evidence: Evidence, target: Target) -> Picture:
    names, sources = list(target.classes), verdict["resemblance"]
    figure, (left, right) = panels(2, 2, bars_height(names) + 1)
    shares = {
        f"{name} on the target": np.bincount(own, minlength=len(names)) / len(own)
        for name, own in zip(_NAMES.values(), evidence.predictions, strict=True)
    }
    class_bars(left, names, shares | {"sources' labels": evidence.class_shares}, "classes' shares")
    bars = {"": np.array(list(sources.values()))}
    class_bars(right, list(sources), bars, "which sources resemble the target")
    right.set_xlim(0, 1)
    caption = (
        "Right: the share of target images whose most similar source image is in each source, "
        "among equally many of each."
    )
    return Picture("classes-and-sources", caption, figure)


def _least_certain(evidence: Evidence, chosen: int, target: Target) -> Iterator[Content]:
    confidences = evidence.confidences[chosen]
    rows = np.argsort(confidences, kind="stable")[:_SHOWN].tolist()
    lines = -(-len(rows) // _ACROSS)
    figure = Figure((10.5, 1.6 * lines), layout="constrained")
    table = [["", "image", "class", "confidence"]]
    for number, (row, picture) in enumerate(zip(rows, target.thumbnails(rows), strict=True), 1):
        name, confidence = target.classes[evidence.predictions[chosen, row]], confidences[row]
        axes = figure.add_subplot(lines, _ACROSS, number)
        axes.imshow(picture)
        axes.set_title(f"{number}. {short(name, 11)} {confidence:.0%}", size=8)
        axes.set(xticks=[], yticks=[], frame_on=False)
        table.append([str(number), target.paths[row], name, f"{confidence:.0%}"])
    yield Picture("least-certain", "The exported model's class, and its confidence.", figure)
    yield TextTable("Their files.", table)


def _training(verdict: Verdict) -> Iterator[Content]:
    yield verdict["training"]
    held_out = verdict["signs"]["held_out_accuracy"]
    rows = [[name, f"{held_out[key]:.1%}", f"{key}/"] for key, name in _NAMES.items()]
    caption = "Each is a run folder, whose curves 'msda report' draws."
    yield TextTable(caption, [["candidate", "accuracy on held-out source images", "folder"], *rows])


def _span(score: Mapping[str, float] | None) -> str:
    return f"{score['value']:.0%} ({score['low']:.0%} to {score['high']:.0%})" if score else "–"

"""The target images that the report shows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from msda_dist.adapt.charts import Gallery, Part, Row, Table, Thumbnail
from msda_dist.adapt.outcome import Outcome
from msda_dist.adapt.target import Target
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.randomness import permutation
from msda_dist.reports.drawing import short
from msda_dist.reports.explanations import ABOUT_HEAT

_MAX_MISTAKES, _LEAST_CERTAIN = 120, 24
_OF_A_CLASS, _OF_ALL_CLASSES = 9, 1050
"""The most that are shown, though each predicted class has one."""


def mistakes(outcome: Outcome) -> Iterator[Part]:
    """The labelled images that the model gets wrong when it has not learnt their labels."""
    target, labels, answers = outcome.target, outcome.judged_labels, outcome.fair_predictions
    if not labels:
        yield "No image of this site has a label yet, so its mistakes cannot be shown."
        return
    names, paths = [*target.classes, OTHER], target.images.paths
    wrong = [row for row, label in labels.items() if answers[row] != label]
    summary = f"It gets {len(wrong):,} of your {len(labels):,} labelled images wrong."
    scores, right = outcome.verdict.scores, 1 - len(wrong) / len(labels)
    if scores and f"{scores.accuracy.value:.0%}" != f"{right:.0%}":
        summary += (
            f" Its accuracy is {scores.accuracy.value:.0%} and not {right:.0%}, because it counts "
            "the sample's labels, weighted to stand for the whole site."
        )
    if outcome.verdict.labels_trained_on:
        summary += " Each answer is by a model that had not learnt that image's label."
    if not wrong:
        yield summary
        return
    wrong = [wrong[place] for place in permutation(len(wrong), "report")]
    shown, rest = (
        sorted(rows, key=lambda row: (labels[row], answers[row], paths[row]))
        for rows in (wrong[:_MAX_MISTAKES], wrong[_MAX_MISTAKES:])
    )
    lines = {
        row: (f"Label: {short(names[labels[row]])}", f"Model: {short(names[answers[row]])}")
        for row in shown
    }
    yield _gallery(f"{summary} A label may be the mistake.", target, lines)
    if rest:
        rows = [Row(paths[row], [names[labels[row]], names[answers[row]]]) for row in rest]
        caption = f"Those were {len(shown)} at random. These are the other {len(rest):,}."
        yield Table(caption, ["image", "label", "model"], rows)


def by_class(outcome: Outcome) -> Iterator[Part]:
    target, predictions = outcome.target, outcome.predictions
    counts, order = np.bincount(predictions), permutation(len(predictions), "report")
    shown = np.clip(_OF_ALL_CLASSES // np.count_nonzero(counts), 1, _OF_A_CLASS)
    yield "Random images of each predicted class. Errors hide among confident ones."
    for label in np.flatnonzero(counts):
        rows = order[predictions[order] == label][:shown].tolist()
        caption = f"{target.classes[label]}: {counts[label]:,} image(s)"
        yield _gallery(caption, target, dict.fromkeys(rows, ()))


def heat_maps(outcome: Outcome) -> Iterator[Part]:
    thumbnails = [
        Thumbnail(np.hstack([each.pixels, each.heat]), each.name, [short(each.class_name)])
        for each in outcome.explanations
    ]
    if thumbnails:
        yield Gallery(f"{ABOUT_HEAT} 'msda explain' draws them for any image.", thumbnails)


def least_certain(outcome: Outcome) -> Iterator[Part]:
    classes, confidences = outcome.target.classes, outcome.confidences
    lines = {
        row: [f"{short(classes[outcome.predictions[row]])}: {confidences[row]:.0%}"]
        for row in np.argsort(confidences, kind="stable")[:_LEAST_CERTAIN].tolist()
    }
    yield _gallery("The exported model's class, and its confidence.", outcome.target, lines)


def _gallery(caption: str, target: Target, lines: Mapping[int, Sequence[str]]) -> Gallery:
    """`lines` has the rows to show, each with the text beneath it."""
    pictures = zip(lines, target.thumbnails(list(lines)), strict=True)
    paths = target.images.paths
    return Gallery(caption, [Thumbnail(pixels, paths[row], lines[row]) for row, pixels in pictures])

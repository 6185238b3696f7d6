"""`--require recall:CLASS=VALUE`: lowering a threshold until the labels show that recall."""

from collections.abc import Sequence

import numpy as np

from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.scores import Interval
from msda_dist.adapt.verdict import Threshold
from msda_dist.models.network import ends_in_one_layer
from msda_dist.stages.thresholds import Thresholds, ThresholdsOptions

_CLEARANCE = 1e-3
"""An offset clears an image's margin by this much, so that rounding cannot undo it."""


def with_thresholds(
    candidate: Candidate, required: Sequence[Requirement], measurement: Measurement
) -> tuple[Candidate, list[Threshold]]:
    """The candidate with each required recall's offset, in the order of the requirements."""
    can_move = candidate.model.head or ends_in_one_layer(candidate.model.network)
    thresholds = []
    for requirement in required if can_move and measurement.is_enough else ():
        if requirement.metric != "recall" or not (name := requirement.class_name):
            continue
        label = measurement.target.classes.index(name)
        margins, others = candidate.fair_margins(label)
        if offset := offset_for_recall(margins, others, label, requirement.minimum, measurement):
            before = measurement.scores(candidate.fair_predictions)
            options = ThresholdsOptions(classes=(name,), offsets=(offset,))
            candidate = candidate.then(Thresholds(options))
            thresholds.append(Threshold(name, offset, before.recall[name], before.precision[name]))
    return candidate, thresholds


def offset_for_recall(
    margins: np.ndarray, others: np.ndarray, label: int, minimum: float, measurement: Measurement
) -> float:
    """The least offset at which the whole interval of a class's recall reaches `minimum`.

    `margins` are the class's logit less the best other one, and `others` that other class. Offsets
    are tried from the largest down, until one fails. So the interval holds, though the same labels
    chose the offset (fixed-sequence testing). If the labels are too few for any interval to reach
    `minimum`, the estimate itself must.
    """
    rows = [row for row, known in measurement.labels.items() if known == label]
    missed = np.unique(margins[rows][margins[rows] <= 0])
    offsets = [*(_CLEARANCE - missed).tolist(), 0.0]

    def recall(offset: float) -> Interval | None:
        predictions = np.where(margins + offset > 0, label, others)
        return measurement.scores(predictions).recall[measurement.target.classes[label]]

    if (best := recall(offsets[0])) is None:
        return 0
    can_be_shown, chosen = best.low >= minimum, offsets[0]
    for offset in offsets[1:]:
        found = recall(offset)
        if found is None or (found.low if can_be_shown else found.value) < minimum:
            break
        chosen = offset
    return chosen

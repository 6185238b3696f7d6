"""The exported model's answers and scores on each slide, patient or video that a table names."""

from dataclasses import dataclass

import numpy as np

from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.scores import Interval, LabelledSample, score
from msda_dist.features.grouping import rows_by, shares_by_name
from msda_dist.settings import Values


@dataclass(frozen=True)
class GroupResult:
    name: str
    images: int
    predicted: dict[str, float]
    """Each predicted class's share of the images, the largest first."""
    labelled: int
    """How many of the images have a label that measures the model."""
    accuracy: Interval | None
    """On this group alone, so its images count one by one. None without a label."""
    recall: dict[str, Interval]
    """For each class that has a label here."""

    def to_json(self) -> Values:
        recall = {name: interval._asdict() for name, interval in self.recall.items()}
        accuracy = self.accuracy and self.accuracy._asdict()
        return vars(self) | {"accuracy": accuracy, "recall": recall}


def results_by_group(
    measurement: Measurement, predictions: np.ndarray, fair_predictions: np.ndarray
) -> list[GroupResult]:
    """The lowest accuracy comes first, and then the groups without labels, by size.

    Images that no table puts in a group, or that are also in a source, are left out.
    """
    target, results = measurement.target, []
    names = target.group_names
    named = np.flatnonzero(target.unseen & (names != ""))
    for places in rows_by(target.groups[named]) if len(named) else ():
        rows = named[places]
        known = enumerate(map(measurement.labels.get, rows.tolist()))
        labels = {place: label for place, label in known if label is not None}
        accuracy, recall = None, {}
        if labels:
            sample = LabelledSample(target.sample.strata[rows], labels, target.copies[rows])
            scores = score(sample, fair_predictions[rows], target.classes)
            accuracy = scores.accuracy
            recall = {name: found for name, found in scores.recall.items() if found}
        shares = shares_by_name(predictions[rows], target.classes)
        results.append(
            GroupResult(names[rows[0]], len(rows), shares, len(labels), accuracy, recall)
        )
    return sorted(results, key=lambda r: (r.accuracy.value if r.accuracy else 2, -r.images, r.name))

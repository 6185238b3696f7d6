"""All that the report and the closing lines of `msda adapt` are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from msda_dist.adapt.labels import Labels
from msda_dist.adapt.preparing import Request
from msda_dist.adapt.target import Target
from msda_dist.adapt.verdict import Verdict
from msda_dist.serving.explaining import Explanation
from msda_dist.settings import Values


@dataclass(frozen=True)
class Background:
    """What is said of the data and the runs, beside the verdict."""

    target: str
    training: str
    data_notes: Sequence[str]
    read: str
    """A line about the files that were read, if a build read any."""
    held_out_accuracy: Mapping[str, float | None]
    """By run."""
    audit: Sequence[str] = ()
    """The audit's summary."""

    def added_to(self, verdict: Values) -> Values:
        fields = asdict(self)
        signs = verdict["signs"] | {"held_out_accuracy": fields.pop("held_out_accuracy")}
        return verdict | fields | {"signs": signs}


@dataclass(frozen=True)
class Outcome:
    request: Request
    minutes: float
    """The time budget that the model was trained with, whether given or the default."""
    verdict: Verdict
    background: Background
    target: Target
    labels: Labels
    predictions: np.ndarray
    """The exported model's class for each target image."""
    fair_predictions: np.ndarray
    """The same, but that none is by a model that has learnt that image's label."""
    confidences: np.ndarray
    class_prior: np.ndarray
    """Each class's share of the sources' labelled images."""
    explanations: Sequence[Explanation] = ()
    """Heat maps of a few target images of each class."""

    @property
    def predicted_counts(self) -> np.ndarray:
        """By class, among the target images that are in no source."""
        return np.bincount(self.predictions[self.target.unseen], minlength=len(self.target.classes))

    @property
    def judged_labels(self) -> dict[int, int]:
        """The user's labels by row, of the target images that are in no source."""
        return {row: label for row, label in self.labels.by_row.items() if self.target.unseen[row]}

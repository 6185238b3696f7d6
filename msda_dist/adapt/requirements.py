"""`--require METRIC=VALUE`: bars that the labels must show the exported model to reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msda_dist.adapt.scores import Interval, Scores
from msda_dist.adapt.status import Finding
from msda_dist.data.class_names import ClassNames
from msda_dist.errors import InputError, unknown
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY, span
from msda_dist.settings import Values

_OVERALL, _OF_A_CLASS = ("accuracy", "balanced_accuracy"), ("recall", "precision")


@dataclass(frozen=True)
class Requirement:
    metric: str
    class_name: str | None
    minimum: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """A class's name may hold `:` and `=`."""
        name, has_value, value = text.rpartition("=")
        metric, _, class_name = (part.strip() for part in name.partition(":"))
        if not has_value:
            raise InputError(f"--require {text}: write METRIC=VALUE, such as accuracy=0.9.")
        if metric not in (*_OVERALL, *_OF_A_CLASS):
            raise InputError(f"--require: {unknown('metric', metric, [*_OVERALL, *_OF_A_CLASS])}")
        if bool(class_name) != (metric in _OF_A_CLASS):
            form = metric if class_name else f"{metric}:CLASS"
            raise InputError(f"--require {text}: write {form}={value}.")
        try:
            value = value.strip()
            minimum = float(value[:-1]) / 100 if value.endswith("%") else float(value)
        except ValueError:
            minimum = -1
        if not 0 <= minimum <= 1:
            raise InputError(f"--require {text}: give a share from 0 to 1, such as 0.9 or 90%.")
        return cls(metric, class_name or None, minimum)

    def __str__(self) -> str:
        return f"{self.name}={self.minimum:g}"

    @property
    def name(self) -> str:
        return f"{self.metric}:{self.class_name}" if self.class_name else self.metric

    def for_classes(self, classes: Sequence[str]) -> "Requirement":
        """The same, with its class spelt as the model spells it."""
        if self.class_name is None:
            return self
        if (label := ClassNames(classes).find(self.class_name)) is None:
            raise InputError(f"--require: {unknown('class', self.class_name, classes)}")
        return replace(self, class_name=classes[label])

    def measured_in(self, scores: Scores | None) -> Interval | None:
        if scores is None:
            return None
        if self.class_name is None:
            return scores.accuracy if self.metric == "accuracy" else scores.balanced_accuracy
        return (scores.recall if self.metric == "recall" else scores.precision)[self.class_name]

    def check(self, scores: Scores | None, is_enough: bool) -> Finding:
        """A requirement is met if the whole interval reaches it. Too few labels fail no model."""
        if (measured := self.measured_in(scores)) is None:
            return Finding(NEEDS_LABELS, f"Required {self}: no label of the sample measures that.")
        figure = span(measured._asdict())
        if measured.low >= self.minimum:
            return Finding(READY, f"Required {self}: met, at {figure}.")
        if measured.high < self.minimum and is_enough:
            return Finding(NOT_USABLE, f"Required {self}: not met, at {figure}.")
        return Finding(NEEDS_LABELS, f"Required {self}: not shown by these labels, at {figure}.")

    def to_json(self, scores: Scores | None) -> Values:
        measured = self.measured_in(scores)
        return {
            "metric": self.name,
            "least": self.minimum,
            "measured": measured and measured._asdict(),
            "met": bool(measured and measured.low >= self.minimum),
        }

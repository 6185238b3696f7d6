"""The three answers that lead the report and end the console's output.

Can I use it? Which classes are weak? What do I type next?
"""

import math
import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

from msda_dist.adapt.folder import EXPORT, LABELLING_PAGE, SAMPLE, SAMPLE_IMAGES
from msda_dist.adapt.outcome import Outcome
from msda_dist.adapt.scores import Interval, Scores
from msda_dist.adapt.verdict import Estimate, Verdict
from msda_dist.adapt.weak_classes import WEAK_BELOW, ClassSign, weakest_first
from msda_dist.data.manifest import MANIFEST
from msda_dist.reports.drawing import short
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY, STATUS_WORDS, span

_CLASSES_NAMED, _MORE_LABELS = 3, 100
_NEEDS_TIME = "undertrained", "short_of_time"


class Step(NamedTuple):
    text: str
    command: str


@dataclass(frozen=True)
class Answers:
    headline: str
    accuracy: str
    about_classes: str
    classes: list[ClassSign]
    """The few weakest."""
    steps: list[Step]
    """The most useful comes first."""

    @classmethod
    def of(cls, outcome: Outcome) -> "Answers":
        verdict, signs = outcome.verdict, weakest_first(outcome)
        named = [sign for sign in signs if sign.is_weak][:_CLASSES_NAMED] or signs[:1]
        about_classes = _about_classes(outcome, signs)
        return cls(_headline(verdict), _accuracy(verdict), about_classes, named, [*_steps(outcome)])


def percent(interval: Interval | None) -> str:
    return span(interval and interval._asdict())


def estimated(estimate: Estimate | None) -> str:
    return f"about {span(asdict(estimate))}" if estimate else "not measured"


def evidence_for(scores: Scores, things: str) -> str:
    """Few groups explain a wide interval."""
    groups = f" from {scores.groups:,} groups" if scores.groups else ""
    return f"{scores.labelled:,} {things}{groups}"


def _headline(verdict: Verdict) -> str:
    answer = {
        READY: "measured with your labels" if verdict.scores else "probably, but not measured",
        NEEDS_LABELS: "do not use it yet",
        NOT_USABLE: "do not deploy it",
    }[verdict.status]
    return f"{STATUS_WORDS[verdict.status]}: {answer}"


def _accuracy(verdict: Verdict) -> str:
    if scores := verdict.scores:
        return (
            f"Accuracy {percent(scores.accuracy)}, balanced {percent(scores.balanced_accuracy)}, "
            f"on {evidence_for(scores, 'labels')}. Always '{short(scores.baseline.name, 20)}' "
            f"has {scores.baseline.accuracy:.0%}."
        )
    if verdict.estimate:
        return f"Accuracy {estimated(verdict.estimate)}: an estimate, made without labels."
    return "Its accuracy is not measured."


def _about_classes(outcome: Outcome, signs: list[ClassSign]) -> str:
    """Signs without labels miss many weak classes, so their absence is never called good news."""
    scores, count = outcome.verdict.scores, len(outcome.target.classes)
    weak = sum(sign.is_weak for sign in signs)
    shown = f" The {_CLASSES_NAMED} weakest are shown." if weak > _CLASSES_NAMED else ""
    if signs and not weak:
        shown = " The lowest is shown."
    if not scores:
        if weak:
            others = ", and so may others" if weak < count else ""
            return f"{weak:,} of {count:,} may be weak{others}: only labels can tell."
        return f"Unknown without labels, though there is no bad sign.{shown}"
    found = f"{weak:,} of {count:,} {'is' if weak == 1 else 'are'} weak."
    if not weak:
        is_excused = any(sign.score < WEAK_BELOW for sign in signs)
        found = "None is under its bar." if is_excused else f"None is under {WEAK_BELOW:.0%}."
    unlabelled = count - scores.labelled_classes
    return found + shown + (f" No label yet for {unlabelled:,}." if unlabelled else "")


def _steps(outcome: Outcome) -> Iterator[Step]:
    verdict, again = outcome.verdict, outcome.request.next_command
    warnings = {concern.kind: concern.text for concern in verdict.warnings}
    if warnings.keys() & _NEEDS_TIME:
        text = "It may need more training. Give it twice the time:"
        yield Step(text, f"{again} --minutes {math.ceil(2 * outcome.minutes)}")
    if verdict.status == READY:
        yield _predicting(outcome)
        if not (verdict.measured and verdict.measured.is_enough):
            yield _labelling(outcome)
    elif verdict.status == NOT_USABLE and "labels_do_not_help" in warnings:
        yield Step("More labels will not help. Try what the warning below says, and run:", again)
    else:
        yield _labelling(outcome)


def _predicting(outcome: Outcome) -> Step:
    """The command works as it stands, on the target's folder or else on the sample's copies."""
    request = outcome.request
    images = request.folder / outcome.target.name
    if not images.is_dir() or (request.folder / MANIFEST).exists():
        images = request.out / SAMPLE_IMAGES
    model = (request.out / EXPORT).absolute()
    words = "msda", "predict", str(model), str(images.absolute()), "--out", "new_predictions.csv"
    return Step("Classify images. The second path may be any folder of them:", shlex.join(words))


def _labelling(outcome: Outcome) -> Step:
    target, answered, again = outcome.target, outcome.labels.answered, outcome.request.next_command
    if waiting := sum(row not in answered for _, row in target.sample.present):
        text = (
            f"Label {waiting:,} image(s) in {LABELLING_PAGE}, which gives its own command. Or type "
            f"their classes into {SAMPLE}, and run:"
        )
        return Step(text, again)
    contents = target.images.contents
    if left := len(set(contents[target.unseen].tolist()) - set(contents[list(answered)].tolist())):
        text = f"The sample is labelled. Add the images most worth labelling to {LABELLING_PAGE}:"
        return Step(text, f"{again} --more {min(left, _MORE_LABELS)}")
    return Step("Every image is labelled. Add more of this site's images, and run:", again)

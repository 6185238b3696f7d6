"""The verdict on the exported model, and its form in `verdict.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

from msda_dist.adapt.by_group import GroupResult
from msda_dist.adapt.candidates import has_seen_the_target
from msda_dist.adapt.decision import Rehearsal
from msda_dist.adapt.ranking import Ranking
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.scores import Interval, Scores
from msda_dist.adapt.status import Finding, worst_first
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY, span
from msda_dist.settings import Values

_ASK = "Label the sample to find out whether the model can be used."
ESTIMATE_NOTE = (
    "An estimate, made without target labels. It cannot see mistakes that all our networks "
    "make, such as on a class that no source has."
)


class Concern(NamedTuple):
    """An entry of `warnings`."""

    kind: Literal[
        "undertrained",
        "short_of_time",
        "unfamiliar",
        "class_shares",
        "collapse",
        "negative_transfer",
        "low_estimate",
        "one_site",
        "absent_classes",
        "never_found",
        "labels_do_not_help",
    ]
    text: str


@dataclass(frozen=True)
class Estimate:
    """The accuracy on the target, as far as it can be told without labels."""

    accuracy: float
    low: float
    high: float

    def to_json(self) -> Values:
        return {"is_estimate": True, **asdict(self), "note": ESTIMATE_NOTE}


@dataclass(frozen=True)
class Signs:
    """The figures behind the judgement without labels. Those that can be None describe a model."""

    support: float | None
    distance_of_class_shares: float | None
    unexplained_by_any_mix: float
    clustering: float
    familiarity: float
    agreement_with_names: float | None
    agreement: float
    """Between the two runs."""
    agreement_beyond_chance: float


@dataclass(frozen=True)
class SiteVerdict:
    """On one of several target sites."""

    images: int
    findings: Sequence[Finding]
    """The gravest comes first."""
    estimate: Estimate | None
    measured: Scores | None = None
    asks_for_labels: bool = False

    @property
    def status(self) -> str:
        return self.findings[0].status


@dataclass(frozen=True)
class Measured:
    """What the labels of the random sample show."""

    is_enough: bool
    """Whether so much of the sample is labelled that it cannot be a hand-picked part."""
    candidates: Mapping[str, Scores]
    best_without_target: str
    best_with_target: str
    """The candidates that stand for not adapting and for adapting. One is the exported model."""
    is_close: bool
    """Whether the labels cannot tell those two apart."""
    confusion: list[list[int]] | None
    rankings: Mapping[str, Ranking]
    """The exported model's, for each class that has labels."""

    def to_json(self) -> Values:
        without, with_target = (
            self.candidates[name] for name in (self.best_without_target, self.best_with_target)
        )
        return {
            "labelled": without.labelled,
            "is_enough": self.is_enough,
            "is_close": self.is_close,
            _kind(has_seen_target=False): without.to_json(),
            _kind(has_seen_target=True): with_target.to_json(),
            "candidates": {name: scores.summary() for name, scores in self.candidates.items()},
            "confusion": self.confusion,
            "ranking": {name: ranking.to_json() for name, ranking in self.rankings.items()},
        }


class Footprint(NamedTuple):
    ms: float
    """For one image, on one core."""
    mb: float


@dataclass(frozen=True)
class Distilled:
    """What making the model smaller has gained and lost."""

    backbone: str
    image_size: int
    teacher: str
    before: Footprint
    after: Footprint
    agreement: Interval
    """With the teacher, on target images that the student has not seen."""

    def in_words(self) -> str:
        before, after = self.before, self.after
        return (
            f"`{self.teacher}` was distilled into {self.backbone} at {self.image_size} px: from "
            f"{before.ms:.1f} to {after.ms:.1f} ms an image, and from {before.mb:.1f} to "
            f"{after.mb:.1f} MB. On target images that it has not seen, it gives the same answer "
            f"for {span(self.agreement._asdict())}."
        )

    def to_json(self) -> Values:
        tuples: Values = {"before": self.before, "after": self.after, "agreement": self.agreement}
        return asdict(self) | {name: each._asdict() for name, each in tuples.items()}


@dataclass(frozen=True)
class Threshold:
    """A class whose logit was raised to reach a required recall, and its scores before that."""

    class_name: str
    offset: float
    recall_before: Interval | None
    precision_before: Interval | None

    def to_json(self, scores: Scores) -> Values:
        name = self.class_name
        intervals = {
            "recall_before": self.recall_before,
            "precision_before": self.precision_before,
            "recall": scores.recall[name],
            "precision": scores.precision[name],
        }
        found = {key: interval and interval._asdict() for key, interval in intervals.items()}
        return {"class": name, "offset": self.offset, **found}

    def cost(self, scores: Scores) -> str:
        found = self.to_json(scores)
        return (
            f"The threshold of '{self.class_name}' was lowered. Its recall rose from "
            f"{span(found['recall_before'])} to {span(found['recall'])}, and its precision went "
            f"from {span(found['precision_before'])} to {span(found['precision'])}."
        )


class SourceAccuracy(NamedTuple):
    """On a source's held-out images."""

    accuracy: float
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Verdict:
    """`judge` makes one without labels. `use_labels` and `settle` return fuller copies."""

    candidate: str
    chosen_because: Sequence[str]
    findings: Sequence[Finding]
    """All that bears on the status."""
    warnings: Sequence[Concern]
    estimate: Estimate | None
    signs: Signs
    resemblance: Mapping[str, float] = field(default_factory=dict)
    sites: Mapping[str, SiteVerdict] = field(default_factory=dict)
    """Empty unless the target has several."""
    groups: Sequence[GroupResult] = ()
    """Empty unless a table names the target's groups."""
    rehearsal: Rehearsal | None = None
    """There is none with `--from`, or in a folder that was planned without one."""
    is_pinned: bool = False
    """Whether the folder's model stays as it is, without a new choice or calibration."""

    measured: Measured | None = None
    thresholds: Sequence[Threshold] = ()
    notes_on_labels: Sequence[str] = ()
    labels_given: int = 0
    labels_trained_on: int = 0
    distilled: Distilled | None = None

    requirements: Sequence[Requirement] = ()
    held_out: Scores | None = None
    """On all the sources' held-out images together. There are none with `--from`."""
    old_sites: Mapping[str, SourceAccuracy] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return worst_first(self.findings)[0].status

    @property
    def reasons(self) -> list[str]:
        reasons = [finding.reason for finding in worst_first(self.findings)]
        if scores := self.scores:
            reasons += [threshold.cost(scores) for threshold in self.thresholds]
        return [*reasons, *self.notes_on_labels, *([_ASK] if self.status == NEEDS_LABELS else [])]

    @property
    def scores(self) -> Scores | None:
        """The exported model's scores on the sample's labels."""
        return self.measured.candidates[self.candidate] if self.measured else None

    @property
    def further_warnings(self) -> list[str]:
        """The warnings that are not among the reasons."""
        return [concern.text for concern in self.warnings if concern.text not in self.reasons]

    @property
    def word(self) -> str:
        return self._word_for(self.status)

    def to_json(self) -> Values:
        fields = {
            "status": self.status,
            "usable": self.status != NOT_USABLE,
            "verdict": self.word,
            "model": _kind(has_seen_the_target(self.candidate)),
            "candidate": self.candidate,
            "reasons": self.reasons,
            "chosen_because": list(self.chosen_because),
            "warnings": [concern._asdict() for concern in self.warnings],
            "estimate": self.estimate and self.estimate.to_json(),
            "signs": asdict(self.signs),
            "resemblance": self.resemblance,
            "groups": [group.to_json() for group in self.groups],
            "rehearsal": self.rehearsal and self.rehearsal.to_json(),
            "measured": self.measured and self.measured.to_json(),
            "labels": {"given": self.labels_given, "trained_on": self.labels_trained_on},
            "requirements": [required.to_json(self.scores) for required in self.requirements],
            "thresholds": [t.to_json(self.scores) for t in self.thresholds] if self.scores else [],
            "distilled": self.distilled and self.distilled.to_json(),
            "held_out": self.held_out and self.held_out.summary(),
            "old_sites": {name: found._asdict() for name, found in self.old_sites.items()},
        }
        if self.sites:
            fields["sites"] = {name: self._site_to_json(site) for name, site in self.sites.items()}
        return fields | ({"is_pinned": True} if self.is_pinned else {})

    def _site_to_json(self, site: SiteVerdict) -> Values:
        reasons = [finding.reason for finding in site.findings]
        return {
            "verdict": self._word_for(site.status),
            "reasons": [*reasons, _ASK] if site.asks_for_labels else reasons,
            "estimate": site.estimate and site.estimate.to_json(),
            "status": site.status,
            "images": site.images,
            "measured": site.measured and site.measured.to_json(),
        }

    def _word_for(self, status: str) -> str:
        """The value of the field `verdict`."""
        return _kind(has_seen_the_target(self.candidate)) if status == READY else "uncertain"


def _kind(has_seen_target: bool) -> str:
    """In the fields `verdict`, `model` and `measured`, these words are kinds of model, not runs."""
    return "adapted" if has_seen_target else "source_only"

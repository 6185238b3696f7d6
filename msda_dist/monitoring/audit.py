"""What is wrong with some stored images: likely wrong labels, copies, and odd images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.data.loading.groups import Groups
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.store import Store
from msda_dist.features.grouping import rows_by
from msda_dist.monitoring.label_errors import LIKELY, check_labels
from msda_dist.monitoring.outliers import flatness, outlier_scores
from msda_dist.progress import track

LABEL, DUPLICATE, OUTLIER = "label", "duplicate", "outlier"

_POSSIBLE = 0.1
"""A label is listed from this chance of being wrong."""
_CONFLICT, _LEAK, _REPEAT = 1.0, 0.75, 0.5
"""The scores of copies whose labels differ, of those across domains or splits, and of others."""
_CLEAR_AGREEMENT = 0.6
"""Features check labels well if they get this far from chance to perfect."""
_FLATNESS_SIDE, _IMAGES_AT_ONCE = 128, 256


class Issue(NamedTuple):
    kind: str
    row: int
    score: float
    other: int = -1
    """For a label the suggested class, and for a copy the row of another."""


class Findings(NamedTuple):
    """All that needs features. The arrays have an entry for each image."""

    label_chances: np.ndarray
    suggestions: np.ndarray
    agreement: np.ndarray
    outlier_scores: np.ndarray


def examine(
    features: np.ndarray,
    labels: np.ndarray,
    domains: np.ndarray,
    groups: np.ndarray,
    flat: np.ndarray,
) -> Findings:
    """`labels` may be `NO_LABEL`. The features are overwritten, since they can be gigabytes."""
    odd = np.empty(len(labels))
    for rows in rows_by(domains):
        odd[rows] = outlier_scores(normalize(features[rows], copy=False), flat[rows])
    features -= features.mean(0)
    directions, known = normalize(features, copy=False), np.flatnonzero(labels != NO_LABEL)
    directions = directions if len(known) == len(labels) else directions[known]
    check = check_labels(directions, labels[known], groups[known])
    chances, suggestions = np.zeros(len(labels)), labels.copy()
    chances[known], suggestions[known] = check.chances, check.suggestions
    return Findings(chances, suggestions, np.array(check.agreement), odd)


@dataclass(frozen=True)
class AuditedImages:
    store: Store
    by_domain: Sequence[Subset]
    labels: np.ndarray
    """For each image in turn, its place in `classes`, or `NO_LABEL`."""
    classes: Sequence[str]

    @cached_property
    def subset(self) -> Subset:
        return joined(self.by_domain)

    @cached_property
    def domains(self) -> np.ndarray:
        return np.repeat([each.domain for each in self.by_domain], list(map(len, self.by_domain)))

    @cached_property
    def splits(self) -> np.ndarray:
        by_shard = {
            shard.path: name
            for domain in self.store.manifest.domains.values()
            for name, split in domain.splits.items()
            for shard in split.shards
        }
        segments = self.subset.segments
        return np.repeat(
            [by_shard[s.shard.path] for s in segments], [len(s.rows) for s in segments]
        )

    @cached_property
    def paths(self) -> list[str]:
        return [each["path"] for each in self.store.metadata(self.subset)]

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.store, self.subset, counts_copies=True)

    def label_name(self, row: int) -> str:
        return "" if self.labels[row] == NO_LABEL else self.classes[self.labels[row]]

    def pixels(self, rows: Sequence[int], side: int) -> np.ndarray:
        samples = self.subset.at(rows)
        return ShardReader(self.store, (side, side), "pad").images(samples).numpy()

    def findings(self, features: np.ndarray) -> Findings:
        reader = ShardReader(self.store, (_FLATNESS_SIDE, _FLATNESS_SIDE), "squash")
        parts = list(self.subset.in_parts(_IMAGES_AT_ONCE))
        flat = np.concatenate(
            [
                flatness(reader.images(list(part)).numpy())
                for part in track(parts, len(parts), "Looking for blank images")
            ]
        )
        return examine(features, self.labels, self.domains, self.groups.of(self.subset), flat)


@dataclass(frozen=True)
class Audit:
    images: AuditedImages
    findings: Findings

    @cached_property
    def issues(self) -> list[Issue]:
        """The highest score first."""
        found = self.findings
        doubted = (found.label_chances >= _POSSIBLE) & (found.suggestions != self.images.labels)
        labels = (
            Issue(LABEL, row, float(found.label_chances[row]), int(found.suggestions[row]))
            for row in np.flatnonzero(doubted).tolist()
        )
        outliers = (
            Issue(OUTLIER, row, float(found.outlier_scores[row]))
            for row in np.flatnonzero(found.outlier_scores >= LIKELY).tolist()
        )
        return sorted([*labels, *self._duplicates(), *outliers], key=lambda issue: -issue.score)

    @cached_property
    def sets_of_copies(self) -> list[np.ndarray]:
        """The rows of each, the gravest first."""
        copies = self.images.groups.copies(self.images.subset)
        _, numbers, counts = np.unique(copies, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(counts[numbers] > 1)
        found = [rows[places] for places in rows_by(numbers[rows])] if len(rows) else []
        return sorted(found, key=lambda each: (-self._gravity(each), each[0]))

    def of_kind(self, kind: str) -> list[Issue]:
        return [issue for issue in self.issues if issue.kind == kind]

    def about_copies(self, rows: np.ndarray) -> str:
        words = {_CONFLICT: "labels differ", _LEAK: "across domains or splits", _REPEAT: "repeated"}
        return words[self._gravity(rows)]

    def problems(self) -> Iterator[str]:
        labelled = int((self.images.labels != NO_LABEL).sum())
        doubted = [issue.score for issue in self.of_kind(LABEL)]
        if likely := sum(score >= LIKELY for score in doubted):
            more = f", and {len(doubted) - likely:,} more may be" if len(doubted) > likely else ""
            yield f"{likely:,} of {labelled:,} labels are likely wrong{more}."
        elif doubted:
            yield f"{len(doubted):,} of {labelled:,} labels may be wrong."
        if sets := self.sets_of_copies:
            kinds = Counter(map(self.about_copies, sets)).items()
            counts = "; ".join(f"{kind}: {count:,}" for kind, count in kinds)
            copies = sum(map(len, sets))
            yield f"{copies:,} images are copies of each other, in {len(sets):,} set(s) ({counts})."
        if odd := len(self.of_kind(OUTLIER)):
            yield f"{odd:,} image(s) are blank, or unlike the rest of their domain."

    def summary(self) -> list[str]:
        lines = list(self.problems()) or ["No wrong label, copy or odd image was found."]
        classes = np.setdiff1d(self.images.labels, [NO_LABEL])
        agreement, chance = float(self.findings.agreement), 1 / max(1, len(classes))
        if len(classes) > 1 and agreement < chance + _CLEAR_AGREEMENT * (1 - chance):
            lines.append(
                f"The features agree with only {agreement:.0%} of each class's labels, so this "
                "check misses many wrong labels, and doubts some right ones."
            )
        return lines

    def _gravity(self, rows: np.ndarray) -> float:
        images = self.images
        if len(set(images.labels[rows].tolist()) - {NO_LABEL}) > 1:
            return _CONFLICT
        places = set(zip(images.domains[rows], images.splits[rows], strict=True))
        return _LEAK if len(places) > 1 else _REPEAT

    def _duplicates(self) -> Iterator[Issue]:
        for rows in self.sets_of_copies:
            score, (first, *others) = self._gravity(rows), rows.tolist()
            yield Issue(DUPLICATE, first, score, others[0])
            yield from (Issue(DUPLICATE, row, score, first) for row in others)

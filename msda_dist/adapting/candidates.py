"""The models that `msda adapt` chooses among: its two runs, and classifiers on their features."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from scipy.special import softmax

from msda_dist.adapting.folder import RUNS, SOURCE_ONLY
from msda_dist.adapting.outputs import ROWS_AT_ONCE, Outputs
from msda_dist.data.loading.splits import first_of_each
from msda_dist.engine.refitting import most_rows, site_of
from msda_dist.refitting.heads import HEADS, Site
from msda_dist.refitting.linear import Linear

TAUGHT, ZERO_SHOT = "taught", "zero_shot"


@dataclass(frozen=True)
class Candidate:
    name: str
    outputs: Outputs
    """Those of the run whose network it has."""
    head: Linear | None = None
    """It takes the place of the run's own classifier."""
    scale: float = 1
    """The factor on the features that `head` takes."""

    def logits(self, rows: np.ndarray | slice) -> np.ndarray:
        if self.head is None:
            return np.array(self.outputs.logits[rows])
        return self.head.logits(self.outputs.features[rows] * self.scale)

    def over_the_target(self, factor: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each image's class, and its confidence with this `factor` on the logits."""
        classes, confidences = [], []
        for start in range(0, len(self.outputs.logits), ROWS_AT_ONCE):
            logits = self.logits(slice(start, start + ROWS_AT_ONCE))
            classes.append(logits.argmax(1))
            confidences.append(softmax(logits * factor, 1).max(1))
        return np.concatenate(classes), np.concatenate(confidences)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.over_the_target()[0]


class Candidates:
    def __init__(
        self, out: Path, sites: np.ndarray, unseen: np.ndarray, labelled: Collection[int]
    ) -> None:
        """Each target image has the number of its site, and a flag if it is in no source."""
        self.outputs = {run: Outputs(out, run) for run in RUNS}
        self._sources = self.outputs[SOURCE_ONLY].sources
        is_taken = first_of_each(sites[unseen], most_rows(self._sources.classes))
        self.rows = np.union1d(np.flatnonzero(unseen)[is_taken], list(labelled)).astype(int)
        """The target's rows that a `Site` has."""
        self.site_in, self.named = cache(self._site_in), cache(self._named)

    @property
    def site(self) -> Site:
        return self.site_in(SOURCE_ONLY)

    @property
    def names(self) -> tuple[str, ...]:
        return *RUNS, *HEADS, *[ZERO_SHOT] * bool(self._sources.names)

    def _site_in(self, run: str) -> Site:
        return site_of(self.outputs[run].sources, self.outputs[run].features[self.rows])

    def _named(self, name: str) -> Candidate:
        if name in RUNS:
            return Candidate(name, self.outputs[name])
        head = self._sources.names if name == ZERO_SHOT else self.site.head(name)
        return Candidate(name, self.outputs[SOURCE_ONLY], head, self._sources.scale)

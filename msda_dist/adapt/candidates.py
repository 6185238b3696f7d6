"""The models that `msda adapt` chooses among: its two runs, and classifiers on their features."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from scipy.special import softmax

from msda_dist.adapt.folder import ADAPTED, RUNS, SOURCE_ONLY
from msda_dist.adapt.kept_fits import KeptFits
from msda_dist.adapt.outputs import ROWS_AT_ONCE, Outputs
from msda_dist.data.loading.splits import first_of_each
from msda_dist.engine.refitting import most_rows, site_of
from msda_dist.features.few_shot import cross_validated
from msda_dist.features.linear import Linear
from msda_dist.features.target import HEADS, Site, TeachingStart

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
    taught_on: Mapping[int, int] = field(default_factory=dict)
    """The target's rows whose labels it learnt, each with its cross-validated prediction."""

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

    @cached_property
    def held_out_predictions(self) -> np.ndarray:
        """These measure it: none is by a model that has learnt that image's label."""
        predictions = self.predictions.copy()
        predictions[list(self.taught_on)] = list(self.taught_on.values())
        return predictions


class Candidates:
    def __init__(self, out: Path, sites: np.ndarray, unseen: np.ndarray) -> None:
        """Each target image has the number of its site, and a flag if it is in no source."""
        self.outputs = {run: Outputs(out, run) for run in RUNS}
        self.sources = self.outputs[SOURCE_ONLY].sources
        is_taken = first_of_each(sites[unseen], most_rows(self.sources.classes))
        self.rows = np.flatnonzero(unseen)[is_taken]
        """The target's rows that a `Site` has."""
        run_ids = tuple(outputs.run_id for outputs in self.outputs.values())
        self.fits = KeptFits(self.outputs[ADAPTED].folder / "fits", run_ids)
        self.site_in, self.named = cache(self._site_in), cache(self._named)

    @property
    def site(self) -> Site:
        return self.site_in(SOURCE_ONLY)

    @property
    def names(self) -> tuple[str, ...]:
        return (*RUNS, *HEADS, ZERO_SHOT) if self.sources.names else (*RUNS, *HEADS)

    @property
    def refitted(self) -> Candidate:
        """The classifier that `train.refit=auto` would take."""
        kept = self.fits.get("choice", lambda: {"name": np.array(self.site.choice)})
        return self.named(str(kept["name"]))

    def teaching_start(self, run: str) -> TeachingStart:
        def compute() -> dict[str, np.ndarray]:
            start = self.site_in(run).teaching_start
            return {"mix": start.mix, "is_clustered": np.array(start.is_clustered)}

        kept = self.fits.get(f"teaching-{run}", compute)
        return TeachingStart(kept["mix"], bool(kept["is_clustered"]))

    def taught(self, old: Candidate, labels: Mapping[int, int], attempt: int) -> Candidate:
        """A classifier on `old`'s features that has learnt these labels, by the target's row.

        Each of a round's attempts is kept, until a later round makes it with other labels.
        """
        outputs = old.outputs if old.outputs.features.shape[1] else self.outputs[SOURCE_ONLY]

        def compute() -> dict[str, np.ndarray]:
            start, rows = self.teaching_start(outputs.run), np.union1d(self.rows, list(labels))
            site = site_of(outputs.sources, outputs.features[rows])
            places = np.searchsorted(rows, list(labels)).tolist()
            in_site = dict(zip(places, labels.values(), strict=True))
            found = cross_validated(site, in_site, start)
            held_out = np.array([(rows[place], label) for place, label in found.items()])
            return {"held_out": held_out, **site.taught(in_site, start)._asdict()}

        kept = self.fits.get(f"{TAUGHT}-{outputs.run}-{attempt}", compute, labels)
        head, held_out = Linear(kept["weight"], kept["bias"]), dict(kept["held_out"].tolist())
        return Candidate(TAUGHT, outputs, head, outputs.sources.scale, held_out)

    def _site_in(self, run: str) -> Site:
        return site_of(self.outputs[run].sources, self.outputs[run].features[self.rows])

    def _named(self, name: str) -> Candidate:
        if name in RUNS:
            return Candidate(name, self.outputs[name])
        head = self.sources.names
        if name != ZERO_SHOT:
            head = Linear(**self.fits.get(name, lambda: self.site.head(name)._asdict()))
        return Candidate(name, self.outputs[SOURCE_ONLY], head, self.sources.scale)

"""What can be known of the target without its labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from msda_dist.adapt.candidates import Candidates
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.engine.evaluation import predicted
from msda_dist.features.grouping import class_shares, rows_by, total_variation
from msda_dist.features.target import TargetFeatures
from msda_dist.progress import track
from msda_dist.runs.accuracy import Confusion
from msda_dist.stages.linear_probe import PROBES, MixCorrected, Plain, SelfTrained

_REFERENCE_MODELS = Plain.name, MixCorrected.name, SelfTrained.name
"""The probes that do not assume the sources' class prior."""
_TRAINING_IMAGES_OF_A_CLASS = 8
_MAX_ROWS_OF_A_DOMAIN, _MAX_SOURCE_ROWS = 512, 4096
_TINY_SOURCE = 50


@dataclass(frozen=True)
class Evidence:
    target: TargetFeatures
    """A sample of the target, in the features of the source-only run."""
    predictions: Mapping[str, np.ndarray]
    """Each candidate's predictions for that sample."""
    references: Mapping[str, np.ndarray]
    """The reference models' predictions, against which a candidate's are checked."""
    recalls: np.ndarray
    """Source-only's recall on a few training images of each class."""
    is_source_free: bool = False
    """Whether source-only is the model of `--from`, which stays unless another is no worse."""

    @classmethod
    def of(cls, candidates: Candidates) -> "Evidence":
        run, splits = candidates.source_only, candidates.source_only.data.splits
        target = candidates.target_features(run)
        names = track(candidates.names, len(candidates.names), "Fitting classifiers")
        found = {n: candidates.named(n).predictions[candidates.probe_rows] for n in names}
        if splits.sources:
            store = run.model.cache.inference.inputs.reader.store
            images = some_of_each_class(splits.labelled, _TRAINING_IMAGES_OF_A_CLASS, store)
            recalls = Confusion(predicted(run.model, images), len(splits.classes)).recalls
        else:
            recalls = target.sources.confusion.diagonal()
        references = {name: found[name] for name in _REFERENCE_MODELS}
        return cls(target, found, references, recalls, is_source_free=not splits.sources)

    @classmethod
    def with_new_probes(
        cls, target: TargetFeatures, predictions: Mapping[str, np.ndarray], recalls: np.ndarray
    ) -> "Evidence":
        """The probes are fitted to `target`. Any of them in `predictions` is taken from there."""
        found = {name: p.head(target).predict(target.features) for name, p in PROBES.items()}
        references = {name: found[name] for name in _REFERENCE_MODELS}
        return cls(target, found | dict(predictions), references, recalls)

    def of_site(self, rows: np.ndarray) -> "Evidence":
        """One of several sites, with reference models of its own."""
        target = replace(self.target, features=self.target.features[rows])
        predictions = {name: classes[rows] for name, classes in self.predictions.items()}
        return Evidence.with_new_probes(target, predictions, self.recalls)

    @property
    def class_prior(self) -> np.ndarray:
        return self.target.sources.class_prior

    def counts(self, candidate: str) -> np.ndarray:
        return np.bincount(self.predictions[candidate], minlength=len(self.class_prior))

    def shares(self, candidate: str) -> np.ndarray:
        return class_shares(self.predictions[candidate], len(self.class_prior))

    def shift(self, candidate: str) -> float:
        """How far the candidate's predicted class shares are from the sources' class prior."""
        return total_variation(self.shares(candidate), self.class_prior)

    def support(self, candidate: str) -> float:
        """The share of predictions that other probes and the image's neighbours confirm."""
        classes = self.predictions[candidate]
        others = [found for name, found in self.references.items() if name != candidate]
        agreement = np.mean([found == classes for found in others], 0)
        return float((agreement * (self.target.graph.vote_of_linked(classes) == classes)).mean())

    def agreement_with_names(self, candidate: str) -> float | None:
        """The text head has seen no label, so it is an independent opinion, if it is of any use."""
        sources = self.target.sources
        if not (sources.zero_shot and sources.has_informative_names):
            return None
        zero_shot = sources.zero_shot.predict(self.target.features)
        return float((zero_shot == self.predictions[candidate]).mean())

    @property
    def resemblance(self) -> np.ndarray:
        """For each source, the share of target images whose most similar source image is there."""
        rows, _, with_target = self._similarities
        domains = self.target.sources.domains
        nearest = domains[rows][with_target.argmax(1)]
        return class_shares(nearest, domains.max() + 1)

    @property
    def familiarity(self) -> float:
        """How near the target's images lie to source images, where other source images have 1."""
        _, among_sources, with_target = self._similarities
        return float(with_target.max(1).mean() / max(among_sources.max(1).mean(), 1e-6))

    @cached_property
    def _similarities(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some source rows, and their cosines with each other and with the target's.

        A larger source would win by its size, so each has as many rows as the smallest. A tiny
        source does not count as the smallest, or the others would be judged by an image each.
        """
        sources = self.target.sources
        sizes = np.bincount(sources.domains)
        smallest = sizes[sizes >= min(_TINY_SOURCE, sizes.max() / 2)].min()
        count = min(smallest, _MAX_ROWS_OF_A_DOMAIN, max(2, _MAX_SOURCE_ROWS // len(sizes)))
        rows = np.concatenate([of_a_source[:count] for of_a_source in rows_by(sources.domains)])
        centre = sources.features[rows].mean(0)
        directions = normalize(sources.features[rows] - centre)
        among_sources = directions @ directions.T
        np.fill_diagonal(among_sources, -1)
        target = normalize(self.target.features[:_MAX_ROWS_OF_A_DOMAIN] - centre)
        return rows, among_sources, target @ directions.T

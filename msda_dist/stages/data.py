"""The data that stages are given, and the samples of it that several of them read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.store import Store
from msda_dist.engine.model_state import ModelState
from msda_dist.features.options import ProbeOptions
from msda_dist.features.sources import SourceFeatures
from msda_dist.features.target import TargetFeatures
from msda_dist.models.backbone import main_backbone
from msda_dist.monitoring.statistics import Statistics
from msda_dist.randomness import permutation
from msda_dist.runs.snapshots import Arrays

FitCache = Callable[[Any, Callable[[], Arrays]], Arrays]
"""Given a key and a function, it returns the function's result, perhaps an earlier call's."""


@dataclass(frozen=True)
class Data:
    splits: Splits
    target: Subset
    """The images to adapt to. Their labels in the shards are for scoring: no stage may use them."""
    target_labels: Mapping[int, int] = field(default_factory=dict)
    """The labels that the user has handed over for training, by image id."""
    zero_shot_weights: np.ndarray | None = None
    """The text head [classes, width], if the classes' names are used."""
    source_statistics: Statistics | None = None
    """What a stored model remembers of its sources. It stands in for them if there are none."""
    fit_cache: FitCache = lambda key, compute: compute()
    _features: dict[Any, Any] = field(default_factory=dict)
    """Features by network and options, which keep all that has been fitted to them."""

    @property
    def source_names(self) -> tuple[str, ...]:
        if self.source_statistics:
            return self.source_statistics.sources
        return tuple(subset.domain for subset in self._sources)

    def source_sample(self, count: int, store: Store) -> Subset:
        """About `count` training images, equally many of each class and source."""
        per_cell = max(2, count // len(self.splits.classes) // len(self._sources))
        return joined(some_of_each_class([source], per_cell, store) for source in self._sources)

    def target_sample(self, options: ProbeOptions) -> Subset:
        return self.splits.sample_of(self.target, options.max_rows(len(self.splits.classes)))

    def source_features(self, model: ModelState, options: ProbeOptions) -> SourceFeatures | None:
        """None if there are no sources and no statistics of them, or the model has diverged."""
        if (key := ("sources", model.cache, options)) not in self._features:
            self._features[key] = self._read_sources(model, options)
        return self._features[key]

    def target_features(self, model: ModelState, options: ProbeOptions) -> TargetFeatures | None:
        """The features of `target_sample`. None wherever `source_features` is."""
        if (sources := self.source_features(model, options)) is None:
            return None
        if (key := ("target", model.cache, options)) not in self._features:
            features = model.outputs(self.target_sample(options)).backbone_features
            self._features[key] = TargetFeatures(sources, features * sources.scale)
        return self._features[key]

    def with_new_classes(self, names: Sequence[str]) -> "Data":
        """The same data for a model with these classes too, of which no source has an image."""
        classes, shares = self.splits.classes, self.splits.class_shares
        splits = replace(
            self.splits, classes=(*classes, *names), class_shares=(*shares, *[0] * len(names))
        )

        def fit_cache(key: Any, compute: Callable[[], Arrays]) -> Arrays:
            return self.fit_cache((key, *names), compute)

        return replace(
            self, splits=splits, zero_shot_weights=None, fit_cache=fit_cache, _features={}
        )

    @property
    def _sources(self) -> tuple[Subset, ...]:
        """Any labelled target images come after these, as a domain of their own."""
        return self.splits.labelled[: len(self.splits.sources)]

    def _read_sources(self, model: ModelState, options: ProbeOptions) -> SourceFeatures | None:
        if not self._sources:
            statistics = self.source_statistics
            return (
                statistics.classes.sample(options, len(self.splits.classes)) if statistics else None
            )
        store = model.cache.inference.inputs.reader.store
        sample = self.source_sample(options.max_rows(len(self.splits.classes)), store)
        rows = model.outputs(sample)
        if not np.isfinite(rows.backbone_features).all():
            return None
        order = permutation(len(rows.ids), "refit")
        domains = np.unique(rows.domains, return_inverse=True)[1]
        columns = rows.backbone_features[order], rows.labels[order], domains[order]
        class_prior, groups = (
            np.array(self.splits.class_shares),
            self.splits.groups.of(sample)[order],
        )
        # A student of a vision-language model has other features than those of the text head.
        text_head = self.zero_shot_weights if main_backbone(model.network).tower else None
        return SourceFeatures.scaled(*columns, class_prior, text_head, options, groups)

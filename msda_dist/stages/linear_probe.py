"""Linear probes: a logistic regression on the backbone's features, in place of the classifier.

They differ in what they assume of the target. `features/target.py` has the model behind them.
"""

from dataclasses import replace

import numpy as np

from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.grouping import total_variation
from msda_dist.features.linear import Linear
from msda_dist.features.options import ProbeOptions
from msda_dist.features.self_training import self_train
from msda_dist.features.target import TargetFeatures
from msda_dist.runs.snapshots import Arrays
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


class LinearProbe(Stage):
    section = "probe"
    Options = ProbeOptions
    options: ProbeOptions
    changes = "classifier"

    @staticmethod
    def head(target: TargetFeatures) -> Linear:
        """The classifier, for features on the sources' scale."""
        raise NotImplementedError

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        if (target := data.target_features(model, self.options)) is None:
            return model

        def fitted() -> Arrays:
            return data.fit_cache((self.name, self.options), lambda: self.head(target)._asdict())

        head = Linear(**world.on_rank_zero(fitted, is_slow=True))
        return with_probe(model, head, target, self.name)


def with_probe(model: ModelState, head: Linear, target: TargetFeatures, name: str) -> ModelState:
    model = model.with_head(head.after_scaling(target.sources.scale), name)
    return replace(model, sources=target.sources)


class Plain(LinearProbe):
    """The sources' classifier, which knows nothing of the target."""

    name = "plain"

    @staticmethod
    def head(target: TargetFeatures) -> Linear:
        return target.sources.probe


class Centred(LinearProbe):
    """Assumes that the target has the sources' class prior, so its whole shift is an offset."""

    name = "centred"

    @staticmethod
    def head(target: TargetFeatures) -> Linear:
        return target.centred_probe(target.sources.class_prior)


class MixCorrected(LinearProbe):
    """Estimates the target's class prior, and takes the rest of its shift for an offset."""

    name = "mix_corrected"

    @staticmethod
    def head(target: TargetFeatures) -> Linear:
        return target.centred_probe(target.estimated_prior)


class SelfTrained(LinearProbe):
    """Also learns from the target's confident pseudo-labels.

    A rare class has few of those, and many are wrong. So the further the target's class prior is
    from the sources', the more is kept of the classifier that self-training started from.
    """

    name = "self_trained"

    @staticmethod
    def head(target: TargetFeatures) -> Linear:
        prior, sources = target.likely_prior, target.sources
        start = target.centred_probe(prior)
        trained = self_train(target, start, target.offset(prior), {})
        kept = total_variation(prior, sources.class_prior)
        return trained.times(1 - kept).plus(start.times(kept / sources.logit_scale))


PROBES = {probe.name: probe for probe in (Plain, Centred, MixCorrected, SelfTrained)}


def choose_probe(target: TargetFeatures) -> type[LinearProbe]:
    """Self-training needs classes that form clusters, and centring needs evidence of a bias."""
    sources = target.sources
    if sources.is_clustered:
        return SelfTrained
    if target.is_biased:
        return Centred
    shift = total_variation(target.predicted_shares(sources.probe), sources.class_prior)
    if shift <= sources.options.min_label_shift:
        return Plain
    return Centred if target.has_the_sources_shape else MixCorrected


class Auto(LinearProbe):
    """The probe that `choose_probe` takes."""

    name = "auto"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        if (target := data.target_features(model, self.options)) is None:
            return model

        def chosen() -> Arrays:
            key = self.name, self.options
            return data.fit_cache(key, lambda: {"name": np.array(choose_probe(target).name)})

        name = str(world.on_rank_zero(chosen, is_slow=True)["name"])
        return PROBES[name](self.options).fit(model, data, world)


class TrustedNames(Auto):
    """As `auto`, but the classifier stays if neither clusters nor class names can improve on it."""

    name = "trusted_names"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        sources = data.source_features(model, self.options)
        if sources and world.on_rank_zero(
            lambda: sources.is_clustered or sources.has_informative_names, is_slow=True
        ):
            return super().fit(model, data, world)
        return replace(model, sources=sources)

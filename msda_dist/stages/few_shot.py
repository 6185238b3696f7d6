"""A linear probe that also learns from a few labelled target images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.grouping import stratified_folds
from msda_dist.features.linear import Linear
from msda_dist.features.options import ProbeOptions
from msda_dist.features.self_training import Labels, fit_with_sources, self_train, weighted_rows
from msda_dist.features.target import TargetFeatures
from msda_dist.progress import track
from msda_dist.runs.snapshots import Arrays
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data
from msda_dist.stages.linear_probe import choose_probe, with_probe

TAUGHT = "taught"
"""The name of this stage's classifier in results and verdicts."""

_FOLDS = 5


class LabelFreeFit(NamedTuple):
    """All that the head needs of the fits without labels, which are slow with many classes."""

    class_prior: np.ndarray
    is_clustered: np.ndarray

    @classmethod
    def fit(cls, target: TargetFeatures) -> "LabelFreeFit":
        return cls(target.likely_prior, np.array(target.sources.is_clustered))


def few_shot_head(target: TargetFeatures, labels: Labels, label_free: LabelFreeFit) -> Linear:
    offset, weight = target.offset(label_free.class_prior), target.sources.options.label_weight
    rows, classes = np.array(list(labels)), np.array(list(labels.values()))
    labelled = [weighted_rows(target, offset, rows, classes, weight)]
    head = fit_with_sources(target, offset, labelled)
    return self_train(target, head, offset, labels, labelled) if label_free.is_clustered else head


def cross_validate(
    target: TargetFeatures,
    labels: Labels,
    label_free: LabelFreeFit,
    groups: np.ndarray | None = None,
) -> dict[int, np.ndarray]:
    """Each labelled row's logits, by a head that was fitted without its fold.

    `groups` has a value for each of the target's rows, and a group's labels share a fold.
    """
    rows = np.array(sorted(labels))
    classes = np.array([labels[row] for row in rows])
    folds = stratified_folds(classes, _FOLDS, None if groups is None else groups[rows])
    found: dict[int, np.ndarray] = {}
    numbers = np.unique(folds)
    for fold in track(numbers, len(numbers), "Cross-validating on your labels"):
        held_out = rows[folds == fold].tolist()
        left_out = set(held_out)
        rest = {row: label for row, label in labels.items() if row not in left_out}
        head = (
            few_shot_head(target, rest, label_free) if rest else choose_probe(target).head(target)
        )
        found |= zip(held_out, head.logits(target.features[held_out]), strict=True)
    return found


class FewShot(Stage):
    name = "few_shot"
    section = "probe"
    Options = ProbeOptions
    options: ProbeOptions
    changes = "classifier"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        if not data.target_labels or not (target := data.target_features(model, self.options)):
            return model
        _, head = self._fitted("head", lambda *given: few_shot_head(*given)._asdict(), model, data)
        return with_probe(model, Linear(**head), target, TAUGHT)

    def out_of_fold(self, model: ModelState, data: Data) -> dict[int, np.ndarray]:
        """Each labelled image's logits by its id, from a head that has not learnt its label."""

        def predict(target: TargetFeatures, labels: Labels, label_free: LabelFreeFit) -> Arrays:
            groups = data.splits.groups.of(self._images(data))
            by_row = cross_validate(target, labels, label_free, groups)
            rows, logits = zip(*by_row.items(), strict=True)
            return {"rows": np.array(rows), "logits": np.array(logits)}

        ids, found = self._fitted("out-of-fold logits, by group", predict, model, data)
        return dict(zip(ids[found["rows"]].tolist(), found["logits"], strict=True))

    def label_free_fit(self, target: TargetFeatures, data: Data) -> LabelFreeFit:
        key = self.name, "label_free", self.options
        return LabelFreeFit(**data.fit_cache(key, lambda: LabelFreeFit.fit(target)._asdict()))

    def _images(self, data: Data) -> Subset:
        """The target's sample and its labelled images."""
        wanted = [*data.target_sample(self.options).sample_ids(), *data.target_labels]
        return data.splits.target.where(np.isin(data.splits.target.sample_ids(), wanted))

    def _fitted(
        self,
        what: str,
        compute: Callable[[TargetFeatures, Labels, LabelFreeFit], Arrays],
        model: ModelState,
        data: Data,
    ) -> tuple[np.ndarray, Arrays]:
        """Call `compute` on `_images`. Their ids are returned too."""
        unlabelled = data.target_features(model, self.options)
        assert unlabelled
        outputs = model.outputs(self._images(data))
        sources = unlabelled.sources
        target = TargetFeatures(sources, outputs.backbone_features * sources.scale)
        rows = {image: row for row, image in enumerate(outputs.ids.tolist())}
        labels = {rows[image]: label for image, label in data.target_labels.items()}

        def cached() -> Arrays:
            key = self.name, what, self.options, sorted(data.target_labels.items())
            return data.fit_cache(
                key, lambda: compute(target, labels, self.label_free_fit(unlabelled, data))
            )

        return outputs.ids, model.cache.inference.world.on_rank_zero(cached, is_slow=True)

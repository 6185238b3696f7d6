"""A network's outputs over images, and the cache that lets no image pass through it twice."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from msda_dist.data.loading.feature_files import FeatureFiles
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.manifest import NO_LABEL
from msda_dist.engine.inference import Inference, NamedOutputs, predicting
from msda_dist.engine.output_store import OutputStore
from msda_dist.engine.strategy import on_host
from msda_dist.models.backbone import FrozenBackbone, main_backbone
from msda_dist.models.network import inference_state
from msda_dist.runs.snapshots import Arrays

_ROWS_IN_A_PASS = 16_384

LogitsFrom = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A model's logits, from its network's logits and its backbone's features."""


@dataclass(frozen=True)
class Outputs:
    """A model's outputs over some images, with a row for each."""

    ids: np.ndarray
    labels: np.ndarray
    """The class of a source image. A target image has `NO_LABEL`, so that no stage can use it."""
    domains: np.ndarray
    """The domain's place among the sources and then the target's sites."""
    groups: np.ndarray
    """Images of one slide, patient or video share a number. Others have `NO_GROUP`."""
    logits: np.ndarray
    features: np.ndarray
    """What the classifier reads."""
    backbone_features: np.ndarray
    """The same, but before the adapter of a frozen backbone, which has learnt from the sources."""

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(1)


def plain_features(network: Any, inputs: Tensor, features: Tensor) -> Tensor:
    """The `backbone_features` of a batch, from its inputs and the `features` that they gave."""
    backbone = main_backbone(network)
    if isinstance(backbone, FrozenBackbone):
        return backbone.adapter.scaled(inputs).float()
    return features.float()


class OutputCache:
    """Every rank must make each call, and the network must not change while this is in use.

    With `on_disk`, outputs go into the feature cache, where a later command finds them. Those of a
    frozen backbone are never kept here, because the feature cache has all that is slow in them.
    """

    def __init__(
        self,
        network: Any,
        inference: Inference,
        splits: Splits,
        full_precision: bool = True,
        on_disk: bool = False,
    ) -> None:
        self.network, self.inference, self.splits = network, inference, splits
        self._full_precision, self._on_disk = full_precision, on_disk
        self._is_frozen = main_backbone(network).is_frozen

    def for_network(self, network: Any) -> "OutputCache":
        """An empty cache with the same settings, for a network that is new or has changed."""
        return OutputCache(network, self.inference, self.splits, on_disk=self._on_disk)

    def outputs(self, subset: Subset) -> Outputs:
        """`subset` must not be empty."""
        if self._is_frozen:
            found = self._pass(subset, self._all_outputs)
            columns = found["logits"], found["features"], found["backbone_features"]
        else:
            self.keep(subset)
            logits, features = np.split(self._store.get(subset), [len(self.splits.classes)], axis=1)
            features = np.ascontiguousarray(features, np.float32)
            columns = np.ascontiguousarray(logits), features, features
        ids, labels, domains, groups = self.index(subset)
        if not self.splits.is_oracle:
            labels[domains >= len(self.splits.sources)] = NO_LABEL
        return Outputs(ids, labels, domains, groups, *columns)

    def predictions(self, subset: Subset, logits_from: LogitsFrom | None = None) -> np.ndarray:
        """Each image's class by the network's logits, or by those that `logits_from` makes.

        Unlike `outputs`, this needs little memory however large `subset` is.
        """

        def classify(inputs: Tensor) -> dict[str, Tensor]:
            found = self._all_outputs(inputs)
            logits = found["logits"]
            if logits_from:
                arrays = logits.cpu().numpy(), found["backbone_features"].cpu().numpy()
                logits = torch.from_numpy(logits_from(*arrays))
            return {"predictions": logits.argmax(1)}

        if self._on_disk:
            self.keep(subset)
        is_kept, predictions = self._is_kept(subset), np.empty(len(subset), np.int64)
        places = np.flatnonzero(is_kept)
        for number, part in enumerate(subset.where(is_kept).in_parts(_ROWS_IN_A_PASS)):
            kept = self.outputs(part)
            logits = (
                logits_from(kept.logits, kept.backbone_features) if logits_from else kept.logits
            )
            predictions[places[number * _ROWS_IN_A_PASS :][: len(part)]] = logits.argmax(1)
        if not is_kept.all():
            predictions[~is_kept] = self._pass(subset.where(~is_kept), classify)["predictions"]
        return predictions

    def index(self, subset: Subset) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Ids, labels, domains and groups, with no pass. The target has labels here, to score."""
        reader, splits = self.inference.inputs.reader, self.splits
        numbers = {
            shard.path: number
            for number, name in enumerate((*splits.sources, *splits.sites))
            for shard in reader.store.manifest.domains[name].shards
        }
        rows = np.concatenate([reader.index(each.shard)[each.rows] for each in subset.segments])
        domains = [np.full(len(each.rows), numbers[each.shard.path]) for each in subset.segments]
        labels = np.array([*splits.label_map, NO_LABEL])[rows["label"]]
        return subset.sample_ids(), labels, np.concatenate(domains), rows["group"]

    def keep(self, subset: Subset) -> None:
        """Pass those of these images that have not passed yet."""
        if self._is_frozen:
            return
        for part in subset.where(~self._is_kept(subset)).in_parts(_ROWS_IN_A_PASS):
            found = self._pass(part, self._all_outputs)
            self._store.add(part, np.hstack([found["logits"], found["features"]]))

    def _is_kept(self, subset: Subset) -> np.ndarray:
        """A flag for each image. Another machine may have other files, so the ranks must agree."""
        is_kept = np.zeros(len(subset), bool) if self._is_frozen else self._store.has(subset)
        return np.all(self.inference.world.all_gather(is_kept), 0) if self._on_disk else is_kept

    @cached_property
    def _store(self) -> OutputStore:
        if not self._on_disk:
            return OutputStore(None)
        # Every rank predicts with rank 0's buffers, so rank 0 says which network this is.
        identity = self.inference.world.on_rank_zero(lambda: _identity(self.network))
        reader, backbone = self.inference.inputs.reader, main_backbone(self.network)
        return OutputStore(FeatureFiles(reader, None, identity, backbone.normalisation, "fp32"))

    def _all_outputs(self, inputs: Tensor) -> dict[str, Tensor]:
        logits, features = self.network.predict(inputs)
        found = {"logits": logits, "features": features.float()}
        return found | {"backbone_features": plain_features(self.network, inputs, features)}

    def _pass(self, subset: Subset, outputs: NamedOutputs) -> Arrays:
        with predicting(self.network, self.inference.world, self._full_precision):
            return self.inference.without_labels().over(subset, outputs)


def _identity(network: Any) -> list[str]:
    """All that decides a network's outputs, with the code of a user's method."""
    weights = hashlib.sha256(save({n: on_host(t) for n, t in inference_state(network).items()}))
    identity = ["outputs", weights.hexdigest(), network.architecture_.model_dump_json()]
    if source := getattr(network, "source", None):
        identity += [hashlib.sha256(source).hexdigest(), network.options.model_dump_json()]
    return identity

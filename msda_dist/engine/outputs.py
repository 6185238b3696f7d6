"""A fixed model's outputs over images, shared by their readers so that no image passes twice."""

from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.inference import Inference, concatenated, predicting
from msda_dist.models.backbone import FrozenBackbone, main_backbone
from msda_dist.runs.snapshots import Arrays


def plain_features(network: Any, inputs: Tensor, features: Tensor) -> Tensor:
    """A frozen backbone's are taken before its adapter, which has learnt the sources' ways."""
    if isinstance(backbone := main_backbone(network), FrozenBackbone):
        return backbone.adapter.scaled(inputs).float()
    return features.float()


class ModelOutputs:
    """Every rank must make each call, and the network must not change while this is in use.

    The columns are `labels`, `predictions`, `logits`, `features` and `plain_features`.
    """

    def __init__(self, network: Any, inference: Inference, full_precision: bool = True) -> None:
        self.network, self.inference = network, inference
        self._full_precision = full_precision
        self._has_adapter = main_backbone(network).is_frozen
        self._kept: Arrays = {"ids": np.empty(0, np.int64)}

    def keep(self, subset: Subset) -> None:
        """Pass these images now, and hold all their columns for later calls."""
        if len(new := subset.where(~np.isin(subset.sample_ids(), self._kept["ids"]))):
            rows = self._pass(new, {"predictions", "logits", "features", self._plain_column})
            self._kept = concatenated([self._kept, rows]) if len(self._kept["ids"]) else rows

    def of(self, subset: Subset, *columns: str) -> Arrays:
        """The `ids` and these columns of `subset`, in its order. It must not be empty."""
        stored_as = {name: name for name in ("ids", *columns)}
        if "plain_features" in stored_as:
            stored_as["plain_features"] = self._plain_column
        ids = subset.sample_ids()
        is_kept = np.isin(ids, self._kept["ids"])
        parts = []
        if is_kept.any():
            order = self._kept["ids"].argsort()
            rows = order[np.searchsorted(self._kept["ids"], ids[is_kept], sorter=order)]
            parts.append({name: self._kept[stored][rows] for name, stored in stored_as.items()})
        if not is_kept.all():
            passed = self._pass(subset.where(~is_kept), set(stored_as.values()))
            parts.append({name: passed[stored] for name, stored in stored_as.items()})
        places = np.argsort(~is_kept, kind="stable").argsort()
        return {name: values[places] for name, values in concatenated(parts).items()}

    def classify_again(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """Follow a network that now ends in this linear classifier of its plain features."""
        if len(self._kept["ids"]):
            features = self._kept[self._plain_column]
            logits = features @ weight.T + bias
            self._kept |= {"features": features, "logits": logits, "predictions": logits.argmax(1)}

    @property
    def _plain_column(self) -> str:
        return "plain_features" if self._has_adapter else "features"

    def _pass(self, subset: Subset, columns: set[str]) -> Arrays:
        def outputs(inputs: Tensor) -> dict[str, Tensor]:
            logits, features = self.network.predict(inputs)
            found = {
                "predictions": logits.argmax(1),
                "logits": logits,
                "features": features.float(),
                "plain_features": plain_features(self.network, inputs, features),
            }
            return {name: values for name, values in found.items() if name in columns}

        with predicting(self.network, self.inference.world, self._full_precision):
            return self.inference.over(subset, outputs)

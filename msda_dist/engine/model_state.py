"""A model while it is being made: what each stage takes, and returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.outputs import OutputCache, Outputs
from msda_dist.features.linear import Linear
from msda_dist.features.sources import SourceFeatures
from msda_dist.models.network import with_linear_classifier
from msda_dist.monitoring.statistics import Statistics


@dataclass(frozen=True)
class ModelState:
    """Models that differ only in their head, offsets or scale share a network and its outputs."""

    cache: OutputCache
    head: Linear | None = None
    """A classifier of the backbone's features, in place of the network's."""
    logit_offsets: np.ndarray | None = None
    logit_scale: float = 1
    """The offsets are added to the logits first, and then all are multiplied by this."""
    sources: SourceFeatures | None = None
    """The source features that a probe has read."""
    statistics: Statistics | None = None
    figures: Mapping[str, Any] = field(default_factory=dict)
    """What the stages so far add to `result.json`."""

    @property
    def network(self) -> Any:
        """A `Method` or a `Network`."""
        return self.cache.network

    def outputs(self, subset: Subset) -> Outputs:
        found = self.cache.outputs(subset)
        features = found.backbone_features if self.head else found.features
        return replace(found, logits=self._logits(found.logits, features), features=features)

    def predictions(self, subset: Subset) -> np.ndarray:
        is_the_networks = self.head is None and self.logit_offsets is None
        return self.cache.predictions(subset, None if is_the_networks else self._logits)

    def adjusted(self, logits: np.ndarray) -> np.ndarray:
        """A classifier's logits, with the offsets and the scale."""
        offsets = 0 if self.logit_offsets is None else self.logit_offsets
        return (logits + offsets) * self.logit_scale

    def _logits(self, of_network: np.ndarray, backbone_features: np.ndarray) -> np.ndarray:
        return self.adjusted(self.head.logits(backbone_features) if self.head else of_network)

    def predicts_like(self, other: "ModelState") -> bool:
        is_same = self.cache is other.cache and self.head is other.head
        is_same = is_same and self.logit_offsets is other.logit_offsets
        return is_same and self.logit_scale == other.logit_scale

    def with_head(self, head: Linear, name: str | None = None) -> "ModelState":
        """The model with another classifier, which `result.json` has under `refit` by `name`."""
        figures = {**self.figures, "refit": name}
        return replace(self, head=head, logit_offsets=None, logit_scale=1, figures=figures)

    def with_changed_network(self) -> "ModelState":
        """Call this after changing the network's weights. All that was measured on it goes."""
        return ModelState(self.cache.for_network(self.network), self.head, figures=self.figures)

    def merge_into(self, network: Any) -> Any:
        """Give `network`, this model's or a copy of it, what stages have added. Returns the result.

        Other models on that network must not be used afterwards.
        """
        if self.head:
            network = with_linear_classifier(network, *map(torch.from_numpy, self.head))
        if self.logit_offsets is not None:
            bias = network.classifier.bias
            bias.data += torch.from_numpy(self.logit_offsets).to(bias)
        if self.logit_scale != 1:
            for parameter in network.classifier.parameters():
                parameter.data *= self.logit_scale
        return network

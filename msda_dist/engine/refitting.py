"""Between a network and `refitting`: its features go there, and a classifier comes back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.loading.splits import Splits, first_of_each
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.engine.inference import Inference, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.models.backbone import FrozenBackbone, main_backbone
from msda_dist.randomness import permutation
from msda_dist.refitting.heads import Site
from msda_dist.refitting.linear import Linear
from msda_dist.refitting.sources import Sources
from msda_dist.runs.snapshots import Arrays

_ROWS, _ROWS_OF_A_CLASS = 8000, 60


def most_rows(classes: int) -> int:
    """A fit sees about this many source images, and as many target images, at most."""
    return max(_ROWS, _ROWS_OF_A_CLASS * classes)


def plain_features(network: Any, inputs: Tensor, features: Tensor) -> Tensor:
    """A frozen backbone's are taken before its adapter, which has learnt the sources' ways."""
    if isinstance(backbone := main_backbone(network), FrozenBackbone):
        return backbone.adapter.scaled(inputs).float()
    return features.float()


def outputs_of(network: Any, inputs: Tensor) -> dict[str, Tensor]:
    logits, features = network.predict(inputs)
    return {"predictions": logits.argmax(1), "features": plain_features(network, inputs, features)}


def source_rows(network: Any, splits: Splits, inference: Inference, count: int) -> Arrays:
    """The `features`, `labels` and `sites` of about `count` training images, of every class."""
    found, store = [], inference.inputs.reader.store
    subsets = splits.labelled[: len(splits.sources)]
    most = max(2, count // len(splits.classes) // len(subsets))
    for site, subset in enumerate(subsets):
        sample = some_of_each_class([subset], most, store)
        rows = inference.over(sample, lambda inputs: outputs_of(network, inputs))
        found.append(rows | {"sites": np.full(len(sample), site)})
    rows = concatenated(found)
    order = permutation(len(rows["ids"]), "refit")
    return {name: rows[name][order] for name in ("features", "labels", "sites")}


def sources_of(rows: Arrays, shares: tuple[float, ...], names: np.ndarray | None = None) -> Sources:
    """`names` are a text head's weights."""
    scale = float(1 / max(np.sqrt(np.square(rows["features"]).sum(1).mean()), 1e-12))
    bias = np.zeros(len(shares), np.float32)
    head = None if names is None else Linear((names / scale).astype(np.float32), bias)
    features = rows["features"] * scale
    return Sources(features, rows["labels"], rows["sites"], np.array(shares), head, scale)


def site_of(sources: Sources, target: np.ndarray) -> Site:
    return Site(sources, target * sources.scale)


def weights_with(head: Linear, scale: float, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those of the model with this linear classifier. An adapter becomes the identity."""
    found = {name: each for name, each in weights.items() if name.startswith("backbone.")}
    for name in found.keys() & {"backbone.adapter.2.weight"}:
        found[name] = torch.zeros_like(found[name])
    own = {"classifier.weight": head.weight * scale, "classifier.bias": head.bias}
    return found | {name: torch.tensor(each, dtype=torch.float32) for name, each in own.items()}


def is_worth_refitting(sources: Sources) -> bool:
    return sources.are_clustered or sources.are_known_by_name


def refit(method: Method, name: str, sources: Sources, splits: Splits, inference: Inference) -> str:
    """Do `train.refit`, and return the name of the classifier that the method now has."""
    is_taken = first_of_each(splits.sites_of(splits.target), most_rows(len(splits.classes)))
    if splits.given:
        is_taken |= np.isin([sample.id for sample in splits.target], list(splits.given))
    with predicting(method, inference.world, full_precision=True):
        target = inference.without_labels().over(
            splits.target.where(is_taken), lambda inputs: outputs_of(method, inputs)
        )

    def fitted() -> tuple[str, Linear]:
        site, rows = site_of(sources, target["features"]), enumerate(target["ids"].tolist())
        if labels := {row: splits.given[each] for row, each in rows if each in splits.given}:
            return "taught", site.taught(labels)
        chosen = site.choice if name == "auto" else name
        return chosen, site.head(chosen)

    chosen, head = inference.world.on_rank_zero(fitted, has_deadline=True)
    method.load_state_dict(weights_with(head, sources.scale, method.state_dict()), strict=False)
    return chosen

"""Between a network and `refitting`: its features go there, and a classifier comes back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.strata import strata
from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.inference import Inference, concatenated, predicting
from msda_dist.methods.base import Method
from msda_dist.models.backbone import FrozenBackbone, main_backbone
from msda_dist.randomness import permutation
from msda_dist.refitting.heads import Site
from msda_dist.refitting.linear import Linear
from msda_dist.refitting.sources import Sources
from msda_dist.runs.snapshots import Arrays

MOST_ROWS = 8000
"""A fit sees about this many source images and this many target images, however many there are."""
_LEAST_OF_A_CLASS = 20


def features_of(network: Any, inputs: Tensor) -> Tensor:
    """A frozen backbone's are taken before its adapter, which has learnt the sources' ways."""
    if isinstance(backbone := main_backbone(network), FrozenBackbone):
        return backbone.adapter.scaled(inputs).float()
    return network.backbone(inputs).float()


def source_rows(network: Any, splits: Splits, inference: Inference) -> Arrays:
    """The `features`, `labels` and `sites` of a shuffled sample that has every class."""
    found, store = [], inference.inputs.reader.store
    most = max(_LEAST_OF_A_CLASS, MOST_ROWS // len(splits.classes) // len(splits.sources))
    for site, name in enumerate(splits.sources):
        own = [each for each in (*splits.labelled, *splits.validation) if each.domain == name]
        cells = strata([sum(own, Subset(name, ()))], "classes", store)
        sample = sum((cell.subset.between(0, most) for cell in cells), Subset(name, ()))
        rows = inference.over(sample, lambda inputs: {"features": features_of(network, inputs)})
        found.append(rows | {"sites": np.full(len(sample), site)})
    rows = concatenated(found)
    order = permutation(len(rows["ids"]), "refit")
    return {name: rows[name][order] for name in ("features", "labels", "sites")}


def site_of(rows: Arrays, shares: tuple[float, ...], target: np.ndarray) -> tuple[Site, float]:
    """Return the site, and the factor by which its features were scaled."""
    scale = float(1 / max(np.sqrt(np.square(rows["features"]).sum(1).mean()), 1e-12))
    sources = Sources(rows["features"] * scale, rows["labels"], rows["sites"], np.array(shares))
    return Site(sources, target * scale), scale


@torch.no_grad()
def install(network: Any, head: Linear, scale: float) -> None:
    network.classifier.weight.copy_(torch.from_numpy(head.weight * scale))
    network.classifier.bias.copy_(torch.from_numpy(head.bias))
    if (backbone := main_backbone(network)).is_frozen:
        backbone.get_parameter("adapter.2.weight").zero_()


def refit(method: Method, name: str, splits: Splits, inference: Inference) -> str:
    """Do `train.refit`, and return the name of the classifier that the method now has."""
    ids = np.array([sample.id for sample in splits.target]) if splits.given else np.zeros(0)
    subset = splits.target.between(0, MOST_ROWS)
    if len(splits.target) > MOST_ROWS and splits.given:
        rest = splits.target.between(MOST_ROWS, len(splits.target))
        subset += rest.where(np.isin(ids[MOST_ROWS:], list(splits.given)))
    with predicting(method, inference.world, full_precision=True):
        sources = source_rows(method, splits, inference)
        target = inference.without_labels().over(
            subset, lambda inputs: {"features": features_of(method, inputs)}
        )

    def fitted() -> tuple[str, Linear, float]:
        site, scale = site_of(sources, splits.class_shares, target["features"])
        rows = enumerate(target["ids"].tolist())
        if labels := {row: splits.given[each] for row, each in rows if each in splits.given}:
            return "taught", site.taught(labels), scale
        chosen = site.choice if name == "auto" else name
        return chosen, site.head(chosen), scale

    chosen, head, scale = inference.world.on_rank_zero(fitted, has_deadline=True)
    install(method, head, scale)
    return chosen

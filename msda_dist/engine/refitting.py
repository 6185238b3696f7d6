"""Between a network and `refitting`: its features go there, and a classifier comes back."""

import numpy as np
import torch
from torch import Tensor

from msda_dist.data.loading.splits import Splits, first_of_each
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import joined
from msda_dist.engine.outputs import ModelOutputs
from msda_dist.features.linear import Linear
from msda_dist.features.sources import Sources
from msda_dist.features.target import Site
from msda_dist.randomness import permutation
from msda_dist.runs.snapshots import Arrays

_ROWS, _ROWS_OF_A_CLASS = 8000, 60


def most_rows(classes: int) -> int:
    """A fit sees about this many source images, and as many target images, at most."""
    return max(_ROWS, _ROWS_OF_A_CLASS * classes)


def source_sample(outputs: ModelOutputs, splits: Splits, count: int) -> Arrays:
    """The `features`, `labels` and `sites` of about `count` training images, of every class."""
    store, subsets = outputs.inference.inputs.reader.store, splits.labelled[: len(splits.sources)]
    most = max(2, count // len(splits.classes) // len(subsets))
    samples = [some_of_each_class([subset], most, store) for subset in subsets]
    rows = outputs.of(joined(samples), "plain_features", "labels")
    sites = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    order = permutation(len(sites), "refit")
    columns = {"features": rows["plain_features"], "labels": rows["labels"], "sites": sites}
    return {name: values[order] for name, values in columns.items()}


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


def refit(outputs: ModelOutputs, name: str, sources: Sources, splits: Splits) -> str:
    """Do `train.refit` to the network, and return the name of the classifier that it now has."""
    is_taken = first_of_each(splits.sites_of(splits.target), most_rows(len(splits.classes)))
    is_taken |= np.isin(splits.target.sample_ids(), list(splits.given))
    outputs.keep(sample := splits.target.where(is_taken))
    target = outputs.of(sample, "plain_features")

    def fitted() -> tuple[str, Linear]:
        site, rows = site_of(sources, target["plain_features"]), enumerate(target["ids"].tolist())
        if labels := {row: splits.given[each] for row, each in rows if each in splits.given}:
            return "taught", site.taught(labels)
        chosen = site.choice if name == "auto" else name
        return chosen, site.head(chosen)

    chosen, head = outputs.inference.world.on_rank_zero(fitted, is_slow=True)
    weights = weights_with(head, sources.scale, outputs.network.state_dict())
    outputs.network.load_state_dict(weights, strict=False)
    outputs.classify_again(weights["classifier.weight"].numpy(), weights["classifier.bias"].numpy())
    return chosen

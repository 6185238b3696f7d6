"""For some images: a model's answer, its heat map, and the nearest images that it learnt from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

from msda_dist.data.loading.decoding import to_input
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.data.manifest import MANIFEST, NO_LABEL
from msda_dist.data.store import Store, open_store
from msda_dist.engine.feature_cache import inputs_for, precision_of_features, uncached
from msda_dist.engine.inference import Inference
from msda_dist.engine.world import World
from msda_dist.models.backbone import main_backbone
from msda_dist.models.weight_files import fingerprint
from msda_dist.runs.folder import RECORD, RunFolder
from msda_dist.serving.heat_maps import heat_maps, overlaid
from msda_dist.serving.loading import LoadedModel

SIDE, _NEIGHBOUR_SIDE, _NEIGHBOURS = 192, 96, 4
_BATCH, _PASSED_IMAGES, _CACHED_IMAGES = 4, 1000, 20_000


class Neighbour(NamedTuple):
    pixels: np.ndarray
    path: str
    label: str


class Explanation(NamedTuple):
    name: str
    class_name: str
    confidence: float
    pixels: np.ndarray
    heat: np.ndarray
    """The image under its heat map."""
    neighbours: Sequence[Neighbour]


@dataclass(frozen=True)
class Labelled:
    """A sample of labelled images, with the model's features of them."""

    store: Store
    images: Subset
    paths: Sequence[str]
    search: NearestNeighbors

    @classmethod
    def of(cls, model: LoadedModel, store: Store, domains: Sequence[str]) -> Self | None:
        """The sample is larger if the feature cache has them already. None if there is no label."""
        subsets = [whole_domain(store.manifest, name) for name in domains]
        subsets = [each.where(store.rows(each)["label"] != NO_LABEL) for each in subsets]
        if not (subsets := list(filter(len, subsets))):
            return None
        reader = ShardReader(store, model.height_width, model.description.fit)
        backbone, device = main_backbone(model.network), model.device
        backbone.origin["fingerprint"] = fingerprint(backbone.net)
        inputs = inputs_for(
            backbone, reader, precision_of_features(backbone, device, torch.float32)
        )
        shards = [segment.shard for segment in joined(subsets).segments]
        is_cached = backbone.is_frozen and not uncached(inputs, shards)
        count = _CACHED_IMAGES if is_cached else _PASSED_IMAGES
        per_cell = max(1, count // len(store.manifest.classes) // len(subsets))
        images = joined(some_of_each_class([each], per_cell, store) for each in subsets)

        def features(batch: torch.Tensor) -> dict[str, torch.Tensor]:
            given = batch if is_cached else backbone.inputs_from(batch)
            return {"features": model.network.predict(given)[1]}

        read = inputs if is_cached else Pixels(reader)
        inference = Inference(read, None, World.alone(device), torch.float32, 32, 0)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(images)), metric="cosine")
        search.fit(inference.over(images, features)["features"])
        return cls(store, images, [each["path"] for each in store.metadata(images)], search)

    def nearest(self, features: np.ndarray) -> list[Neighbour]:
        rows = self.search.kneighbors(features[None], return_distance=False)[0]
        samples = self.images.at(rows)
        pixels, labels = ShardReader(self.store, (_NEIGHBOUR_SIDE,) * 2, "pad").read(samples)
        names = (self.store.manifest.classes[label] for label in labels)
        return list(map(Neighbour, pixels.numpy(), (self.paths[row] for row in rows), names))


def shards_at_hand(folder: Path) -> Store | None:
    """Those on this machine's disks from which a run learnt, or the export of an `msda adapt`."""
    places = [] if (folder / RECORD).exists() else [folder.parent / "shards"]
    for run in folder, folder.parent / "source_only":
        if record := RunFolder(run).read(RECORD):
            places.append(Path(record["config"]["data.root"]))
    found = (place for place in places if (place / MANIFEST).is_file())
    return next((open_store(str(place)) for place in found), None)


def explain(
    model: LoadedModel, files: Iterable[tuple[str, bytes]], labelled: Labelled | None = None
) -> Iterator[Explanation]:
    """`files` are names, and images as shards hold them."""
    (height, width), fit, remaining = model.height_width, model.description.fit, iter(files)
    shown = round(SIDE * height / max(height, width)), round(SIDE * width / max(height, width))
    while batch := list(islice(remaining, _BATCH)):
        pixels = np.stack([to_input(file, (height, width), fit) for _, file in batch])
        images = Pixels.for_model(torch.from_numpy(pixels).to(model.device).float())
        logits, features, maps = (each.cpu() for each in heat_maps(model.network, images))
        confidences, labels = logits.softmax(1).max(1)
        for row, (name, file) in enumerate(batch):
            picture = to_input(file, shown, fit)
            neighbours = labelled.nearest(features[row].numpy()) if labelled else []
            answer = model.classes[labels[row]], float(confidences[row])
            yield Explanation(
                name, *answer, picture, overlaid(picture, maps[row].numpy()), neighbours
            )


def explain_stored(
    model: LoadedModel, images: StoredImages, rows: Sequence[int]
) -> Iterator[Explanation]:
    return explain(model, zip((images.paths[row] for row in rows), images.files(rows), strict=True))


def few_of_each_class(predictions: np.ndarray, most: int = 48, each: int = 3) -> list[int]:
    """Rows by class. With too many classes, the commonest have one each."""
    classes, counts = np.unique(predictions, return_counts=True)
    shown = np.sort(classes[np.argsort(-counts, kind="stable")[:most]])
    count = min(each, most // len(shown))
    return [row for label in shown for row in np.flatnonzero(predictions == label)[:count].tolist()]

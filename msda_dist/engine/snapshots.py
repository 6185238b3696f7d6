"""What the model makes of a fixed, bounded sample of each domain, at a few points of a run."""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.numpy import save
from torch import Tensor

from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.plan import Plan
from msda_dist.engine.inference import Inference, Stored, predicting
from msda_dist.methods.base import Method
from msda_dist.storage.files import write_bytes

FORMAT_VERSION = 1
THUMBNAILS = "thumbnails.safetensors"
_THUMBNAIL_HEIGHT = 48

Arrays = dict[str, np.ndarray]


def snapshot_steps(count: int, steps: int) -> set[int]:
    return {-(-steps * number // count) for number in range(1, count + 1)}


class Snapshots:
    """The target is the last domain. Its sample is the first images of its shuffled shards."""

    def __init__(self, folder: Path, plan: Plan, images: int, inference: Inference) -> None:
        self._folder, self._inference = folder, inference
        self._parts = [part.between(0, images) for part in (*plan.labelled, plan.test)]
        self._metadata = {
            "format_version": str(FORMAT_VERSION),
            "domains": json.dumps([part.domain for part in self._parts]),
            "classes": json.dumps(plan.classes),
        }

    def take(self, method: Method, step: int) -> Arrays:
        """Write the snapshot, and return the target's rows."""
        world = self._inference.world
        with_thumbnails = world.on_first(lambda: not (self._folder / THUMBNAILS).exists())

        def describe(stored: Stored, images: Tensor) -> Arrays:
            features = method.backbone(images)
            rows = {
                "ids": stored.ids,
                "labels": stored.labels,
                "probabilities": method.classify(features).softmax(1).float(),
                "features": features.half(),
                **{
                    f"scores/{name}": score.float() for name, score in method.scores(images).items()
                },
                **({"thumbnails": _thumbnails(images)} if with_thumbnails else {}),
            }
            return {name: values.cpu().numpy() for name, values in rows.items()}

        with predicting(method, world, full_precision=False):
            domains = [_joined(self._inference.over(part, describe)) for part in self._parts]
        for number, rows in enumerate(domains):
            rows["domains"] = np.full(len(rows["ids"]), number)
        world.on_first(lambda: self._write(_joined(domains), step))
        return domains[-1]

    def _write(self, rows: Arrays, step: int) -> None:
        self._folder.mkdir(exist_ok=True)
        if "thumbnails" in rows:
            pictures = {"ids": rows["ids"], "thumbnails": rows.pop("thumbnails")}
            write_bytes(self._folder / THUMBNAILS, save(pictures, self._metadata))
        write_bytes(self._folder / f"step-{step:08d}.safetensors", save(rows, self._metadata))


def sample_accuracy(rows: Arrays) -> dict[str, float]:
    right = (rows["probabilities"].argmax(1) == rows["labels"])[rows["labels"] != NO_LABEL]
    return {"target/sample_accuracy": float(right.mean())} if len(right) else {}


def _thumbnails(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    if height > _THUMBNAIL_HEIGHT:
        size = _THUMBNAIL_HEIGHT, max(1, width * _THUMBNAIL_HEIGHT // height)
        images = F.adaptive_avg_pool2d(images, size)
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1)


def _joined(batches: list[Arrays]) -> Arrays:
    return {n: np.ascontiguousarray(np.concatenate([b[n] for b in batches])) for n in batches[0]}

"""What the two candidates predict for the target and some source images, without target labels."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from msda_dist.adapting.folder import CANDIDATES
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.strata import strata
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.store import Store
from msda_dist.engine.hardware import exact_fp32
from msda_dist.engine.inference import Inference, concatenated
from msda_dist.engine.world import init_distributed
from msda_dist.job.building import build_inference
from msda_dist.job.preparation import prepare
from msda_dist.runs.accuracy import Confusion
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.model import Model
from msda_dist.storage.files import check_version, write_bytes

FORMAT_VERSION = 1
_MOST_HELD_OUT, _MOST_COMPARED, _PER_CLASS = 256, 512, 8


@dataclass(frozen=True)
class Evidence:
    """An axis of length 2 holds source-only's values and then the adapted model's."""

    predictions: np.ndarray
    confidences: np.ndarray
    """These and the predictions are [2, target images]."""
    held_out: np.ndarray
    """[3, held-out source images]: each candidate's predictions, and then the labels."""
    recalls: np.ndarray
    """[classes]: source-only's recall on a few training images of each class."""
    class_shares: np.ndarray
    """[classes]: each class's share of the source images."""
    resemblance: np.ndarray
    """[sources]: the share of target images whose most similar source image is there."""
    familiarity: np.ndarray
    """How near the target's images lie to source images, where held-out source images have 1."""

    def save(self, path: Path) -> None:
        np.savez(content := io.BytesIO(), format_version=FORMAT_VERSION, **asdict(self))
        write_bytes(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Evidence | None":
        """Return None if the file is absent or damaged, because it can be computed again."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
            check_version(int(arrays.pop("format_version")), FORMAT_VERSION, str(path))
            return cls(**arrays)
        except (OSError, BadZipFile, EOFError, ValueError, KeyError, TypeError):
            return None


def collect_evidence(config: Config, out: Path) -> Evidence:
    """`config` is source-only's, in whose features the domains are compared."""
    with init_distributed(config.engine) as world:
        prepared = prepare(config, world)
        inference, splits = build_inference(prepared, world), prepared.splits
    inference = replace(inference, dtype=torch.float32)
    models = [Model(out / name, world.device.type) for name in CANDIDATES]
    target = [_predict(model, [splits.target], inference) for model in models]
    held_out = [subset.between(0, _MOST_HELD_OUT) for subset in splits.validation]
    held = [_predict(model, held_out, inference) for model in models]

    count = min(_MOST_COMPARED, *map(len, splits.labelled))  # A larger source would win by size.
    sources, near, far = (
        _predict(models[0], subsets, inference, features=True)["features"]
        for subsets in (
            [subset.between(0, count) for subset in splits.labelled],
            held_out,
            [splits.target.between(0, _MOST_COMPARED)],
        )
    )
    centre = sources.mean(0)
    near, far = (normalize(each - centre) @ normalize(sources - centre).T for each in (near, far))

    known = _predict(models[0], _of_every_class(splits, prepared.store), inference)
    return Evidence(
        predictions=np.stack([each["predictions"] for each in target]),
        confidences=np.stack([each["confidences"] for each in target]),
        held_out=np.stack([*(each["predictions"] for each in held), held[0]["labels"]]),
        recalls=Confusion(known, len(splits.classes)).recalls,
        class_shares=np.array(splits.class_shares),
        resemblance=np.bincount(far.argmax(1) // count, minlength=len(splits.labelled)) / len(far),
        familiarity=far.max(1).mean() / max(near.max(1).mean(), 1e-6),
    )


def _predict(
    model: Model, subsets: Sequence[Subset], inference: Inference, features: bool = False
) -> Arrays:
    def describe(inputs: Tensor) -> dict[str, Tensor]:
        logits, own = model.network.predict(inputs)
        confidences, predictions = logits.softmax(1).max(1)
        found = {"predictions": predictions, "confidences": confidences}
        return found | ({"features": own} if features else {})

    with exact_fp32():
        return concatenated([inference.over(subset, describe) for subset in subsets])


def _of_every_class(splits: Splits, store: Store) -> list[Subset]:
    """A rare class may have no held-out image."""
    cells = strata(splits.labelled, "classes", store)
    return [cell.subset.between(0, _PER_CLASS) for cell in cells]

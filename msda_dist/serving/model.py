"""A trained model, from a run folder or an export."""

import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError
from torch import Tensor

from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.images import Stored, UnreadableImage, as_file, to_stored
from msda_dist.data.loading.decoding import to_input
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.engine.hardware import exact_fp32
from msda_dist.engine.inference import infer
from msda_dist.engine.refitting import plain_features
from msda_dist.errors import InputError, first_line
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.refitting.statistics import Statistics
from msda_dist.runs.folder import MODEL, RECORD, RESULT, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.familiarity import Familiarity
from msda_dist.serving.loading import load_network
from msda_dist.storage.copies import local_copy, shown
from msda_dist.storage.files import PathLike, typed_path

BATCH = 64

Picture = Image.Image | PathLike


class ImageFile(NamedTuple):
    name: str
    read: Callable[[], bytes]


class Prediction(NamedTuple):
    class_name: str
    confidence: float


class Model:
    """It reads images exactly as the build and the run's own evaluation did."""

    classes: tuple[str, ...]

    def __init__(self, folder: PathLike, device: str = "auto") -> None:
        with ExitStack() as exits:
            self.folder = RunFolder(exits.enter_context(local_copy(folder, _is_needed)))
            self._load(shown(folder), device)
            weakref.finalize(self, exits.pop_all().close)  # A bucket's copy lives as long.

    def _load(self, folder: str, device: str) -> None:
        if (stored := self.folder.read(MODEL)) is None:
            raise InputError(
                f"The run in {folder} has not finished. Run its command again to finish it."
                if (self.folder / RECORD).exists()
                else f"{folder} has no {MODEL}. Give a run folder, or the folder of an export."
            )
        self.stored, self.device = stored, _device(device)
        try:
            self.description = Description.from_json(stored)
            self.network = load_network(self.description, self.folder).to(self.device)
        except (KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"{self.folder / MODEL} is damaged ({first_line(error)}). Copy it again."
            ) from None
        self.classes = self.description.classes
        self.height_width = self.description.architecture.height_width
        self.statistics = statistics = Statistics.read(self.folder / STATISTICS)
        if statistics and statistics.classes.means.shape[0] != len(self.classes):
            raise InputError(f"{self.folder / STATISTICS} is another model's. Copy it again.")
        self.scorer = Familiarity(statistics).to(self.device) if statistics else None

    def predict(self, images: Iterable[Picture], unknown: float | None = None) -> list[Prediction]:
        """Classify PIL images, or the files at some paths.

        With `unknown`, the share of known images to keep, an unfamiliar one gets the class "".
        """
        least = least_familiarity(self, unknown)
        return [
            Prediction("" if familiarity < least else self.classes[p.argmax()], float(p.max()))
            for rows in self._batches(images)
            for p, familiarity in zip(
                rows["probabilities"], rows.get("familiarity", repeat(1)), strict=False
            )
        ]

    def familiarity(self, images: Iterable[Picture]) -> np.ndarray:
        """For each image, about the share of the target's known images that are less familiar."""
        statistics_of(self)
        return self._over(images, "familiarity")

    def probabilities(self, images: Iterable[Picture]) -> np.ndarray:
        """An array [images, classes], in the order of `classes`."""
        return self._over(images, "probabilities", len(self.classes))

    def features(self, images: Iterable[Picture]) -> np.ndarray:
        """The backbone's features, as an array [images, width]."""
        return self._over(images, "features", self.description.features)

    def _over(self, images: Iterable[Picture], output: str, *width: int) -> np.ndarray:
        found = (rows[output] for rows in self._batches(images))
        return np.concatenate([np.empty((0, *width), np.float32), *found])

    def _batches(self, images: Iterable[Picture]) -> Iterator[Arrays]:
        if isinstance(images, Image.Image | str | os.PathLike):
            images = [images]
        for rows in over_files(self, map(_as_file, images), self.description.pixels):
            for name, error in zip(rows["names"], rows["errors"], strict=True):
                if error:
                    raise InputError(f"Cannot read {name}: {error}.")
            yield rows


LACKS_STATISTICS = (
    f"This model has no {STATISTICS}, as those of the first release do not. It has no familiarity, "
    "and cannot find unknown images, check for drift or adapt without the sources. For those, run "
    "`msda adapt` or `msda train` again."
)


def statistics_of(model: Model) -> Statistics:
    if model.statistics is None:
        raise InputError(LACKS_STATISTICS)
    return model.statistics


def least_familiarity(model: Model, known_kept: float | None) -> float:
    """An image is unknown if its familiarity is under this. Without a share to keep, none is."""
    if known_kept is None:
        return 0
    if not 0 < known_kept < 1:
        raise InputError(
            f"The share of known images to keep is {known_kept}. Give one between 0 and 1, such "
            "as 0.95."
        )
    statistics_of(model)
    return 1 - known_kept


def _is_needed(name: str) -> bool:
    return name in (MODEL, WEIGHTS, STATISTICS, RECORD, RESULT, SOURCE)


def _as_file(image: Picture) -> ImageFile:
    """A PIL image is encoded at once, because the caller may reuse it for the next frame."""
    if not isinstance(image, Image.Image):
        return ImageFile(str(image), DiskFile(typed_path(image), "").read)
    try:
        return ImageFile(str(image), io.BytesIO(as_file(image)).getvalue)
    except UnreadableImage as error:
        raise InputError(f"Cannot read {image}: {error}.") from None


def read_pixels(model: Model, content: bytes) -> np.ndarray:
    """A file's bytes as uint8 [height, width, 3]."""
    return _read(model, content, model.description.pixels)[0]


def _read(model: Model, content: bytes, rule: PixelRule | None) -> tuple[np.ndarray, Stored]:
    stored = to_stored(content, model.description.stored_size, rule)
    return to_input(stored.content, model.height_width, model.description.fit), stored


@exact_fp32()
def model_outputs(model: Model, images: Tensor) -> dict[str, Tensor]:
    return network_outputs(model.network, model.scorer, images)


def network_outputs(network: Any, scorer: Familiarity | None, images: Tensor) -> dict[str, Tensor]:
    """The `logits`, `probabilities`, `features` and any `scorer`'s outputs, for images
    [rows, 3, height, width] in [0, 1]."""
    logits, features = network.predict(inputs := main_backbone(network).inputs_from(images))
    found = {"logits": logits, "probabilities": logits.softmax(1), "features": features}
    return found | (scorer(images, plain_features(network, inputs, features)) if scorer else {})


def over_files(
    model: Model,
    files: Iterable[ImageFile],
    rule: PixelRule | None,
    threads: int = 1,
    outputs: Callable[[Model, Tensor], dict[str, Tensor]] = model_outputs,
) -> Iterator[Arrays]:
    """Yield each batch's `outputs`, with the files' `names`, any reading `errors`, and
    whether they are `flat` or `veiled`."""

    def read(file: ImageFile) -> tuple[np.ndarray, str, bool, bool]:
        try:
            pixels, stored = _read(model, file.read(), rule)
            return pixels, "", stored.is_flat(), stored.is_veiled
        except UnreadableImage as error:
            return np.zeros((*model.height_width, 3), np.uint8), str(error), False, False

    def batches(pool: ThreadPoolExecutor) -> Iterator[tuple[Tensor, Arrays]]:
        remaining = iter(files)
        while batch := list(islice(remaining, BATCH)):
            pixels, *more = map(np.array, zip(*pool.map(read, batch), strict=True))
            known = dict(zip(("errors", "flat", "veiled"), more, strict=True))
            names = np.array([file.name for file in batch], object)
            yield torch.from_numpy(pixels), known | {"names": names}

    with ThreadPoolExecutor(threads) as pool:
        for rows in infer(partial(outputs, model), batches(pool), model.device):
            if model.scorer and model.description.fit == "pad":  # Padding hides that it is blank.
                rows["familiarity"] *= ~rows["flat"]
            yield rows


def _device(name: str) -> torch.device:
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    if name not in ("auto", *usable):
        raise InputError(f"The device '{name}' cannot be used here. Choose {' or '.join(usable)}.")
    return torch.device(usable[-1] if name == "auto" else name)

"""A trained model, from a run folder or an export."""

import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import NamedTuple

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
from msda_dist.errors import InputError, first_line
from msda_dist.models.description import Description
from msda_dist.models.network import predict_images
from msda_dist.runs.folder import MODEL, RECORD, RESULT, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.snapshots import Arrays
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

    def predict(self, images: Iterable[Picture]) -> list[Prediction]:
        """Classify PIL images, or the files at some paths."""
        rows = self.probabilities(images)
        return [Prediction(self.classes[row.argmax()], float(row.max())) for row in rows]

    def probabilities(self, images: Iterable[Picture]) -> np.ndarray:
        """An array [images, classes], in the order of `classes`."""
        return self._over(images, "probabilities", len(self.classes))

    def features(self, images: Iterable[Picture]) -> np.ndarray:
        """The backbone's features, as an array [images, width]."""
        return self._over(images, "features", self.description.features)

    def _over(self, images: Iterable[Picture], output: str, width: int) -> np.ndarray:
        if isinstance(images, Image.Image | str | os.PathLike):
            images = [images]
        found = [np.empty((0, width), np.float32)]
        for rows in over_files(self, map(_as_file, images), self.description.pixels):
            for name, error in zip(rows["names"], rows["errors"], strict=True):
                if error:
                    raise InputError(f"Cannot read {name}: {error}.")
            found.append(rows[output])
        return np.concatenate(found)


def _is_needed(name: str) -> bool:
    return name in (MODEL, WEIGHTS, RECORD, RESULT, SOURCE)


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
    """The `logits`, `probabilities` and `features` of [rows, 3, height, width] in [0, 1]."""
    logits, features = predict_images(model.network, images)
    return {"logits": logits, "probabilities": logits.softmax(1), "features": features}


def over_files(
    model: Model, files: Iterable[ImageFile], rule: PixelRule | None, threads: int = 1
) -> Iterator[Arrays]:
    """Yield each batch's `model_outputs`, with the files' `names`, any reading `errors`, and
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
        yield from infer(partial(model_outputs, model), batches(pool), model.device)


def _device(name: str) -> torch.device:
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    if name not in ("auto", *usable):
        raise InputError(f"The device '{name}' cannot be used here. Choose {' or '.join(usable)}.")
    return torch.device(usable[-1] if name == "auto" else name)

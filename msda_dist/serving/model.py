"""A trained model, from a run folder or an export."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image

from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.images import UnreadableImage, as_file, to_stored
from msda_dist.data.loading.assembly import as_input
from msda_dist.data.loading.decoding import to_input
from msda_dist.engine.hardware import exact_fp32
from msda_dist.errors import InputError
from msda_dist.runs.folder import MODEL, RECORD, RunFolder
from msda_dist.serving.network import Network
from msda_dist.storage.files import Place, typed_path

BATCH = 64

Picture = Image.Image | Place
T = TypeVar("T")


class Prediction(NamedTuple):
    class_name: str
    confidence: float


class Model:
    """It reads images exactly as the build and the run's own evaluation did."""

    classes: tuple[str, ...]

    def __init__(self, folder: Place, device: str = "auto") -> None:
        self.folder = RunFolder(typed_path(folder))
        if (description := self.folder.read(MODEL)) is None:
            raise InputError(
                f"The run in {folder} has not finished. Run its command again to finish it."
                if (self.folder / RECORD).exists()
                else f"{folder} has no {MODEL}. Give a run folder, or the folder of an export."
            )
        self.description, self._device = description, _device(device)
        try:
            self.classes = tuple(description["classes"])
            steps = description["preprocessing"]
            self.height_width, self.fit = (steps["height"], steps["width"]), steps["fit"]
            self._stored_size = steps["stored_size"]
            self.network = Network(description, self.folder).to(self._device)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.folder / MODEL} is damaged ({error}). Copy it again."
            ) from None

    def predict(self, images: Iterable[Picture]) -> list[Prediction]:
        """For PIL images or the paths of files."""
        rows = self.probabilities(images)
        return [Prediction(self.classes[row.argmax()], float(row.max())) for row in rows]

    def probabilities(self, images: Iterable[Picture]) -> np.ndarray:
        """[images, classes], in the order of `classes`."""
        return self._over(images, 0, len(self.classes))

    def features(self, images: Iterable[Picture]) -> np.ndarray:
        """[images, width], from the backbone."""
        return self._over(images, 1, self.network.backbone.width)

    def pixels(self, content: bytes) -> np.ndarray:
        """A file's bytes as uint8 [height, width, 3]."""
        return to_input(to_stored(content, self._stored_size).content, self.height_width, self.fit)

    @torch.no_grad()
    @exact_fp32()
    def run(self, pixels: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and features, from uint8 [rows, height, width, 3]."""
        logits, features = self.network(as_input(pixels.to(self._device).float()))
        return logits.softmax(1).cpu().numpy(), features.cpu().numpy()

    def _over(self, images: Iterable[Picture], output: int, width: int) -> np.ndarray:
        if isinstance(images, Image.Image | str | os.PathLike):
            images = [images]
        rows = [
            self.run(torch.from_numpy(np.stack(batch)))[output]
            for batch in batches(map(self._read, images), BATCH)
        ]
        return np.concatenate([np.empty((0, width), np.float32), *rows])

    def _read(self, image: Picture) -> np.ndarray:
        try:
            if isinstance(image, Image.Image):
                return self.pixels(as_file(image))
            return self.pixels(DiskFile(typed_path(image), "").read())
        except UnreadableImage as error:
            raise InputError(f"Cannot read {image}: {error}.") from None


def batches(items: Iterable[T], length: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, length)):
        yield batch


def _device(name: str) -> torch.device:
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    if name not in ("auto", *usable):
        raise InputError(f"The device '{name}' cannot be used here. Choose {' or '.join(usable)}.")
    return torch.device(usable[-1] if name == "auto" else name)

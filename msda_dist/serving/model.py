"""The model of the Python API."""

import os
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from msda_dist.data.images import UnreadableImage, as_file
from msda_dist.data.oddities import Oddity, OddityCounts
from msda_dist.data.sources.file_refs import DiskFile, MemoryFile
from msda_dist.errors import InputError
from msda_dist.serving.loading import LoadedModel, statistics_of
from msda_dist.serving.predictor import Predictor, model_outputs, over_images
from msda_dist.serving.reading import ImageReader, ReadImage
from msda_dist.storage.files import PathLike, typed_path

Picture = Image.Image | PathLike


class Prediction(NamedTuple):
    class_name: str
    confidence: float


class Model(LoadedModel):
    """A trained model, which reads images exactly as the build and the run's evaluation did."""

    def predict(
        self,
        images: Iterable[Picture],
        unknown: float | None = None,
        *,
        abstain_below: float = 0,
        max_error: float | None = None,
        max_review: float | None = None,
    ) -> list[Prediction]:
        """Classify PIL images, or the files at some paths.

        With `unknown`, the share of known images to keep, an unfamiliar one gets the class "". So
        does one on which the model abstains, as it does for `msda predict`'s options.
        """
        predictor = Predictor(self, unknown, abstain_below, 1, max_error, max_review)
        predictions: list[Prediction] = []
        for decisions, _ in predictor.predict(_read_all(self.reader, images)):
            confidences = decisions.top_confidences[:, 0].tolist()
            predictions += map(Prediction, decisions.class_names, confidences)
        return predictions

    def familiarity(self, images: Iterable[Picture]) -> np.ndarray:
        """For each image, about the share of the target's known images that are less familiar."""
        statistics_of(self)
        return self._output(images, "familiarity")

    def probabilities(self, images: Iterable[Picture]) -> np.ndarray:
        """An array [images, classes], in the order of `classes`."""
        return self._output(images, "probabilities", len(self.classes))

    def features(self, images: Iterable[Picture]) -> np.ndarray:
        """The backbone's features, as an array [images, width]."""
        return self._output(images, "features", self.description.features)

    def _output(self, images: Iterable[Picture], name: str, *width: int) -> np.ndarray:
        batches = over_images(self, _read_all(self.reader, images), partial(model_outputs, self))
        no_rows = np.empty((0, *width), np.float32)
        return np.concatenate([no_rows, *(rows[name] for rows in batches)])


def _read_all(reader: ImageReader, images: Iterable[Picture]) -> Iterator[ReadImage]:
    if isinstance(images, Image.Image | str | os.PathLike):
        images = [images]
    oddities = OddityCounts()
    for picture in images:
        image = _read(reader, picture)
        if image.error:
            raise InputError(f"Cannot read {image.name}: {image.error}.")
        oddities.add(image.name, image.oddities)
        yield image
    for warning in oddities.warnings("this call", (Oddity.PAGES, Oddity.CLIPPED, Oddity.NO_LEVELS)):
        warnings.warn(warning, stacklevel=2)


def _read(reader: ImageReader, picture: Picture) -> ReadImage:
    """A PIL image is read at once, because the caller may reuse it for the next frame."""
    if not isinstance(picture, Image.Image):
        return reader.read(DiskFile(typed_path(picture), ""))
    try:
        image = reader.read(MemoryFile(Path(), str(picture), as_file(picture)))
    except UnreadableImage as error:
        raise InputError(f"Cannot read {picture}: {error}.") from None
    return image._replace(oddities=image.oddities - {Oddity.PAGES})  # The caller chose the page.

"""A trained model, from a run folder or an export."""

import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pydantic import ValidationError
from torch import Tensor

from msda_dist import devices
from msda_dist.data.images import UnreadableImage, as_file
from msda_dist.data.oddities import Oddity, OddityCounts
from msda_dist.data.pixel_rule import with_options
from msda_dist.data.sources.file_refs import DiskFile, MemoryFile
from msda_dist.devices import exact_fp32
from msda_dist.engine.inference import infer
from msda_dist.engine.outputs import plain_features
from msda_dist.errors import InputError, first_line
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.folder import MODEL, RECORD, RESULT, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.familiarity import Familiarity
from msda_dist.serving.loading import load_network
from msda_dist.serving.reading import ImageReader, ReadImage, in_batches
from msda_dist.storage.copies import local_copy, shown
from msda_dist.storage.files import PathLike, typed_path

Picture = Image.Image | PathLike


class Prediction(NamedTuple):
    class_name: str
    confidence: float


class Model:
    """It reads images exactly as the build and the run's own evaluation did."""

    classes: tuple[str, ...]

    def __init__(
        self,
        folder: PathLike,
        device: str = "auto",
        *,
        levels: Sequence[float | str] | None = None,
        drop_alpha: bool = False,
    ) -> None:
        with ExitStack() as exits:
            self.folder = RunFolder(exits.enter_context(local_copy(folder, _is_needed)))
            self._load(shown(folder), device)
            weakref.finalize(self, exits.pop_all().close)  # A bucket's copy lives as long.
        described = self.description
        rule = with_options(described.pixels, levels, drop_alpha)
        self.reader = ImageReader(described.stored_size, self.height_width, described.fit, rule)

    def _load(self, folder: str, device: str) -> None:
        if (stored := self.folder.read(MODEL)) is None:
            raise InputError(
                f"The run in {folder} has not finished. Run its command again to finish it."
                if (self.folder / RECORD).exists()
                else f"{folder} has no {MODEL}. Give a run folder, or the folder of an export."
            )
        self.stored, self.device = stored, devices.choose(device)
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
        odd = OddityCounts()
        for rows in over_images(self, (_read(self.reader, each) for each in images)):
            for name, error, oddities in zip(
                rows["names"], rows["errors"], rows["oddities"], strict=True
            ):
                if error:
                    raise InputError(f"Cannot read {name}: {error}.")
                odd.add(name, oddities)
            yield rows
        for warning in odd.warnings("this call", (Oddity.PAGES, Oddity.CLIPPED, Oddity.NO_LEVELS)):
            warnings.warn(warning, stacklevel=2)


LACKS_STATISTICS = (
    f"This model has no {STATISTICS}, as a study's trials and the models of the first release do "
    "not. It has no familiarity, and cannot find unknown images, check for drift or adapt without "
    "the sources. For those, train it again in a new folder with run.statistics=true (for a "
    "study's winner: `msda train STUDY/best.yaml`), or run `msda adapt` again."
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


def _read(reader: ImageReader, image: Picture) -> ReadImage:
    """A PIL image is read at once, because the caller may reuse it for the next frame."""
    if not isinstance(image, Image.Image):
        return reader.read(DiskFile(typed_path(image), ""))
    try:
        found = reader.read(MemoryFile(Path(), str(image), as_file(image)))
    except UnreadableImage as error:
        raise InputError(f"Cannot read {image}: {error}.") from None
    return found._replace(oddities=found.oddities - {Oddity.PAGES})  # The caller chose the page.


@exact_fp32()
def model_outputs(model: Model, images: Tensor) -> dict[str, Tensor]:
    return network_outputs(model.network, model.scorer, images)


def network_outputs(network: Any, scorer: Familiarity | None, images: Tensor) -> dict[str, Tensor]:
    """The `logits`, `probabilities`, `features` and any `scorer`'s outputs, for images
    [rows, 3, height, width] in [0, 1]."""
    logits, features = network.predict(inputs := main_backbone(network).inputs_from(images))
    found = {"logits": logits, "probabilities": logits.softmax(1), "features": features}
    return found | (scorer(images, plain_features(network, inputs, features)) if scorer else {})


def over_images(
    model: Model,
    images: Iterable[ReadImage],
    outputs: Callable[[Model, Tensor], dict[str, Tensor]] = model_outputs,
) -> Iterator[Arrays]:
    """Yield each batch's `outputs`, with the images' `names`, `errors` and `oddities`."""
    for rows in infer(partial(outputs, model), in_batches(images), model.device):
        if model.scorer and model.description.fit == "pad":  # Padding hides that it is blank.
            rows["familiarity"][[Oddity.FLAT in each for each in rows["oddities"]]] = 0
        yield rows

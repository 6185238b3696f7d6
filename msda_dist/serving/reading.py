"""From image files to batches of a model's input. No file affects how another is read."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from msda_dist.data.copies import signature
from msda_dist.data.images import Fit, UnreadableImage, to_stored
from msda_dist.data.libraries import MissingLibrary
from msda_dist.data.loading.decoding import to_input
from msda_dist.data.loading.workers import loading
from msda_dist.data.oddities import Oddity, OddityCounts
from msda_dist.data.pixel_rule import PixelRule
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.registry import find_images, find_listed_images
from msda_dist.engine.hardware import cores
from msda_dist.errors import Failure, InputError
from msda_dist.runs.snapshots import Arrays

BATCH = 64
_FILES_PER_TASK = 16


class ReadImage(NamedTuple):
    name: str
    pixels: np.ndarray
    """uint8 [height, width, 3]; black if there is an `error`."""
    error: str = ""
    oddities: frozenset[Oddity] = frozenset()
    signature: np.ndarray | None = None


@dataclass(frozen=True)
class ImageReader:
    """Converts a file as the shard builder would, and then as the loader would."""

    stored_size: int
    height_width: tuple[int, int]
    fit: Fit
    rule: PixelRule
    with_signatures: bool = False
    """Whether each image gets the signature by which copies are found."""

    def read(self, file: FileRef) -> ReadImage:
        try:
            stored = to_stored(file.read(), self.stored_size, self.rule)
        except (UnreadableImage, MissingLibrary) as error:
            black = np.zeros((*self.height_width, 3), np.uint8)
            return ReadImage(str(file), black, str(error).removesuffix("."))
        pixels = to_input(stored.content, self.height_width, self.fit)
        signed = signature(Image.fromarray(stored.pixels)) if self.with_signatures else None
        return ReadImage(str(file), pixels, oddities=stored.oddities(), signature=signed)

    @contextmanager
    def reading_ahead(
        self, files: Sequence[FileRef], workers: int
    ) -> Iterator[Iterator[ReadImage]]:
        """Yield the images in order, from worker processes that read ahead of the caller.

        Threads would not scale, because Pillow holds the GIL as it encodes.
        """

        def read_chunk(start: int) -> list[ReadImage]:
            return list(map(self.read, files[start : start + _FILES_PER_TASK]))

        starts = range(0, len(files), _FILES_PER_TASK)
        workers = min(workers, len(starts)) if len(starts) > 1 else 0
        try:
            with loading(read_chunk, starts, workers, pin=False) as tasks:
                yield chain.from_iterable(map(_unless_failed, tasks))
        except RuntimeError as error:  # torch raises this from a signal handler, so anywhere.
            if not str(error).startswith("DataLoader worker (pid"):
                raise
            raise Failure(
                "A process that reads images was killed, most likely for lack of memory. Run the "
                "command on fewer cores, as `taskset -c 0-3 msda …` does."
            ) from None


def _unless_failed(images: list[ReadImage] | Failure) -> list[ReadImage]:
    if isinstance(images, Failure):
        raise images
    return images


class ImageFiles:
    """The images that a command was given, and a report of those that are unreadable or odd."""

    def __init__(
        self, places: Sequence[Path], scratch: Path, name_encoding: str | None, takes_table: bool
    ) -> None:
        self.places = ", ".join(map(str, places))
        self.groups: dict[str, str] = {}
        """By an image's name, the group that a table gives it."""
        may_be_table = takes_table and len(places) == 1 and places[0].is_file()
        if may_be_table and (listed := find_listed_images(places[0], scratch, name_encoding)):
            entries, self.account = listed
            self.files = [entry.original for entry in entries]
            self.groups = {str(entry.original): entry.group for entry in entries if entry.group}
        else:
            self.files, self.account = find_images(places, scratch, name_encoding)
        self._oddities = OddityCounts()

    @contextmanager
    def reading(self, reader: ImageReader) -> Iterator[Iterator[ReadImage]]:
        with reader.reading_ahead(self.files, cores()) as images:
            yield map(self._counted, images)

    def warnings(self) -> list[str]:
        return [*self.account.warnings(), *self._oddities.warnings("this call")]

    def refusal(self, problem: str) -> InputError:
        """An error for too few images, which also lists the files that were passed over."""
        return InputError("\n  ".join([problem, *self.account.warnings()]))

    def _counted(self, image: ReadImage) -> ReadImage:
        if image.error:
            self.account.fail(image.name, image.error)
        else:
            self._oddities.add(image.name, image.oddities)
        return image


@contextmanager
def image_files(
    places: Sequence[Path], name_encoding: str | None, takes_table: bool = False
) -> Iterator[ImageFiles]:
    """`places` are files, folders and archives, or one table. Read the images within the block."""
    with tempfile.TemporaryDirectory() as scratch:
        yield ImageFiles(places, Path(scratch), name_encoding, takes_table)


def in_batches(images: Iterable[ReadImage]) -> Iterator[tuple[Tensor, Arrays]]:
    """Each batch's pixels, with its `names`, `errors` and `oddities`."""
    remaining = iter(images)
    while batch := list(islice(remaining, BATCH)):
        names, pixels, errors, oddities, _ = zip(*batch, strict=True)
        columns = {"names": names, "errors": errors, "oddities": oddities}
        arrays = {key: np.array(values, object) for key, values in columns.items()}
        yield torch.from_numpy(np.stack(pixels)), arrays

"""Predicting for any number of files, a batch at a time, into a CSV."""

import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from msda_dist.data.building.readers.file_refs import DiskFile, FileRef
from msda_dist.data.building.readers.listing import in_archive, in_folder, is_archive, is_image
from msda_dist.data.images import UnreadableImage
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError
from msda_dist.serving.model import BATCH, Model, batches
from msda_dist.storage.files import replacing
from msda_dist.storage.spreadsheets import as_text

_MOST_THREADS = 8


@dataclass(frozen=True)
class Options:
    top_k: int = 1
    abstain_below: float = 0
    features: Path | None = None
    raw: bool = False
    """Write names as they are, for programs."""


def predict_files(
    model: Model,
    places: Sequence[Path],
    out: Path,
    options: Options,
    advance: Callable[[int], None] = lambda count: None,
) -> Counter[str]:
    """How many rows are `ok`, `abstained` and `error`. The files appear once they are whole."""
    _check_output(out, ".csv")
    ranks = range(2, min(options.top_k, len(model.classes)) + 1)
    more = [f"{column}_{rank}" for rank in ranks for column in ("class", "confidence")]
    outcomes: Counter[str] = Counter()
    with ExitStack() as exits:
        files = _files(places, Path(exits.enter_context(tempfile.TemporaryDirectory())))
        keep = exits.enter_context(_growing_array(options.features, model.network.backbone.width))
        scratch = exits.enter_context(replacing(out))
        writer = csv.writer(
            exits.enter_context(
                scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        )
        writer.writerow(["path", "class", "confidence", *more, "status"])
        pool = exits.enter_context(ThreadPoolExecutor(min(_MOST_THREADS, cores())))
        for batch in batches(files, BATCH):
            probabilities, features, faults = _run(model, batch, pool)
            keep(features)
            for row, file in enumerate(batch):
                cells = [""] * (2 + len(more)) + [f"error: {faults.get(row)}"]
                if row not in faults:
                    cells = _cells(probabilities[row], model.classes, options)
                writer.writerow([_text(str(file), options), *cells])
                outcomes[cells[-1].partition(":")[0]] += 1
            advance(outcomes.total())
        if not outcomes:
            raise InputError(f"Found no image in {', '.join(map(str, places))}. Check the path.")
    return outcomes


def _files(places: Sequence[Path], scratch: Path) -> Iterator[FileRef]:
    for place in places:
        if place.is_dir() or (is_archive(place.name) and place.exists()):
            found = in_folder(place) if place.is_dir() else in_archive(place, scratch)
            yield from (file for file in found if is_image(file.name))
        else:
            yield DiskFile(place.parent, place.name)


def _run(
    model: Model, files: list[FileRef], pool: ThreadPoolExecutor
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    pixels = np.zeros((len(files), *model.height_width, 3), np.uint8)
    faults = {}

    def read(row: int) -> None:
        try:
            pixels[row] = model.pixels(files[row].read())
        except UnreadableImage as error:
            faults[row] = str(error)

    list(pool.map(read, range(len(files))))
    probabilities, features = model.run(torch.from_numpy(pixels))
    features[list(faults)] = np.nan
    return probabilities, features, faults


def _cells(probabilities: np.ndarray, classes: Sequence[str], options: Options) -> list[str]:
    cells = []
    for label in np.argsort(-probabilities, kind="stable")[: options.top_k]:
        cells += [_text(classes[label], options), f"{probabilities[label]:.6f}"]
    if probabilities.max() < options.abstain_below:
        return ["", *cells[1:], "abstained"]
    return [*cells, "ok"]


def _text(name: str, options: Options) -> str:
    return name if options.raw else as_text(name)


@contextmanager
def _growing_array(path: Path | None, width: int) -> Iterator[Callable[[np.ndarray], object]]:
    """Gives a function that appends rows. NumPy's header leaves room for their number to grow."""
    if path is None:
        yield lambda rows: None
        return
    _check_output(path, ".npy")
    with replacing(path) as scratch, scratch.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        start = file.tell()
        yield lambda rows: file.write(rows.astype("<f4").tobytes())
        count = (file.tell() - start) // (4 * width)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, width)})


def _check_output(path: Path, suffix: str) -> None:
    """So that a slip of the hand overwrites no image or model."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"Cannot write to {path}. Give a file name that ends in {suffix}.")
    path.parent.mkdir(parents=True, exist_ok=True)

"""Predicting for any number of files, a batch at a time, into a CSV."""

import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from msda_dist.data.building.readers.file_refs import (
    DiskFile,
    FileRef,
    in_archive,
    in_folder,
    is_archive,
    is_image,
)
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError
from msda_dist.serving.model import ImageFile, Model, over_files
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
    top_k, outcomes = min(options.top_k, len(model.classes)), Counter[str]()
    least = options.abstain_below
    with ExitStack() as exits:
        found = _files(places, Path(exits.enter_context(tempfile.TemporaryDirectory())))
        files = (ImageFile(str(file), file.read) for file in found)
        keep = exits.enter_context(_growing_array(options.features, model.description.features))
        write = exits.enter_context(prediction_writer(out, top_k, status=True, raw=options.raw))
        for rows in over_files(model, files, min(_MOST_THREADS, cores())):
            keep(np.where(rows["errors"][:, None] != "", np.nan, rows["features"]))
            for name, error, p in zip(
                rows["names"], rows["errors"], rows["probabilities"], strict=True
            ):
                guesses = [(model.classes[n], p[n]) for n in np.argsort(-p, kind="stable")[:top_k]]
                outcome = "error" if error else "abstained" if p.max() < least else "ok"
                if outcome == "abstained":
                    guesses[0] = "", p.max()
                write(name, [] if error else guesses, f"error: {error}" if error else outcome)
                outcomes[outcome] += 1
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


@contextmanager
def prediction_writer(
    path: Path, top_k: int = 1, status: bool = False, raw: bool = False
) -> Iterator[Callable[..., None]]:
    """Gives a function that writes a row, from a path, pairs of class and confidence, and a status.

    Unless it is `raw`, names stay text in a spreadsheet. The file appears once it is whole.
    """
    text = str if raw else as_text
    more = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("class", "confidence")]

    def write(name: str, guesses: Sequence[tuple[str, float]], *rest: str) -> None:
        cells = [cell for guess, p in guesses for cell in (text(guess), f"{p:.6f}")]
        writer.writerow([text(name), *(cells or [""] * 2 * top_k), *rest])

    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["path", "class", "confidence", *more, *["status"] * status])
        yield write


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
    """The suffix is required so that a slip of the hand overwrites no image or model."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"Cannot write to {path}. Give a file name that ends in {suffix}.")
    path.parent.mkdir(parents=True, exist_ok=True)

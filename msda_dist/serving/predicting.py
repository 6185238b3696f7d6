"""Predicting for any number of files, a batch at a time, into a CSV."""

import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msda_dist.data.oddities import OddityCounts
from msda_dist.data.sources.account import Account
from msda_dist.data.sources.file_refs import (
    DiskFile,
    FileRef,
    is_archive,
    is_image,
)
from msda_dist.data.sources.listing import in_archive, in_folder
from msda_dist.data.sources.nested_tables import PREDICTION_COLUMNS
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError
from msda_dist.serving.model import LACKS_STATISTICS, Model, least_familiarity, over_images
from msda_dist.serving.reading import ReadImage
from msda_dist.storage.ownership import WasOurs, always, has_record, never, writing
from msda_dist.storage.spreadsheets import as_text


@dataclass(frozen=True)
class Options:
    top_k: int = 1
    abstain_below: float = 0
    features: Path | None = None
    raw: bool = False
    """Write names as they are, for programs."""
    unknown: float | None = None
    """The share of known images to keep, if unfamiliar ones are to get no class."""
    name_encoding: str | None = None


class Outcome(NamedTuple):
    rows: Counter[str]
    """How many are `ok`, `abstained`, `unknown` and `error`."""
    read: str
    warnings: list[str]


def predict_files(
    model: Model,
    places: Sequence[Path],
    out: Path,
    options: Options,
    advance: Callable[[int], None] = lambda count: None,
) -> Outcome:
    """The files appear once they are whole."""
    _check_output(out, ".csv")
    top_k, outcomes = min(options.top_k, len(model.classes)), Counter[str]()
    least, account, odd = options.abstain_below, Account(), OddityCounts()
    familiar = least_familiarity(model, options.unknown)
    last = ["status", "familiarity"] if model.scorer else ["status"]
    with ExitStack() as exits:
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        if not (found := list(files_in(places, scratch, account, options.name_encoding))):
            problem = f"Found no image in {', '.join(map(str, places))}. Check the path."
            raise InputError("\n  ".join([problem, *account.warnings()]))
        # An earlier release kept no record, and wrote features only beside predictions.
        is_old = out.is_file() and not has_record(out) and is_predictions(out)
        was_ours = always if is_old else never
        keep = exits.enter_context(
            _growing_array(options.features, model.description.features, was_ours)
        )
        write = exits.enter_context(prediction_writer(out, top_k, last, options.raw))
        images = exits.enter_context(read_on_all_cores(model, found, account, odd))
        for rows in over_images(model, images):
            keep(np.where(rows["errors"][:, None] != "", np.nan, rows["features"]))
            scores = rows.get("familiarity", np.ones(len(rows["names"])))
            for name, error, p, score in zip(
                rows["names"], rows["errors"], rows["probabilities"], scores, strict=True
            ):
                guesses = [(model.classes[n], p[n]) for n in np.argsort(-p, kind="stable")[:top_k]]
                outcome = (
                    "unknown" if score < familiar else "abstained" if p.max() < least else "ok"
                )
                if (outcome := "error" if error else outcome) != "ok":
                    guesses[0] = "", p.max()
                cells = (f"error: {error}", "") if error else (outcome, f"{score:.6f}")
                write(name, [] if error else guesses, *cells[: len(last)])
                outcomes[outcome] += 1
            advance(outcomes.total())
    warnings = [*account.warnings(), *odd.warnings("this call")]
    if not model.scorer:
        warnings.append(LACKS_STATISTICS)
    return Outcome(outcomes, account.summary(), warnings)


def files_in(
    places: Sequence[Path], scratch: Path, account: Account, name_encoding: str | None
) -> Iterator[FileRef]:
    for place in places:
        found: Iterable[FileRef] = [DiskFile(place.parent, place.name)]
        if is_many := place.is_dir():
            found = in_folder(place, hidden=account.pass_over)
        elif is_many := is_archive(place.name) and place.exists():
            found = in_archive(place, scratch, account.pass_over, name_encoding)
        for file in found:
            if is_many and not is_image(file.name):
                account.pass_over(file)
            else:
                account.read(file)
                yield file


@contextmanager
def read_on_all_cores(
    model: Model, files: Sequence[FileRef], account: Account, odd: OddityCounts
) -> Iterator[Iterator[ReadImage]]:
    """Each unreadable file goes into `account`, and each other one into `odd`."""

    def counted(image: ReadImage) -> ReadImage:
        if image.error:
            account.fail(image.name, image.error)
        else:
            odd.add(image.name, image.oddities)
        return image

    with model.reader.reading_ahead(files, cores()) as images:
        yield map(counted, images)


@contextmanager
def prediction_writer(
    path: Path, top_k: int = 1, last: Sequence[str] = (), raw: bool = False
) -> Iterator[Callable[..., None]]:
    """Gives a function that writes a row, from a path, pairs of class and confidence, and `last`.

    Unless it is `raw`, names stay text in a spreadsheet. The file appears once it is whole.
    """
    text = str if raw else as_text
    more = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("class", "confidence")]

    def write(name: str, guesses: Sequence[tuple[str, float]], *rest: str) -> None:
        cells = [cell for guess, p in guesses for cell in (text(guess), f"{p:.6f}")]
        writer.writerow([text(name), *(cells or [""] * 2 * top_k), *rest])

    with (
        writing(path, is_predictions) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["path", "class", "confidence", *more, *last])
        yield write


def is_predictions(path: Path) -> bool:
    """Whether a file's columns and its line ends are those that we write."""
    with path.open("rb") as file:
        header, line_end, _ = file.readline(10_000).decode(errors="replace").partition("\r\n")
    return bool(line_end and PREDICTION_COLUMNS.fullmatch(header))


@contextmanager
def _growing_array(
    path: Path | None, width: int, was_ours: WasOurs
) -> Iterator[Callable[[np.ndarray], object]]:
    """Gives a function that appends rows. NumPy's header leaves room for their number to grow."""
    if path is None:
        yield lambda rows: None
        return
    _check_output(path, ".npy")
    with writing(path, was_ours) as scratch, scratch.open("wb") as file:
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

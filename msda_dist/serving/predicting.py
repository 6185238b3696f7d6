"""`msda predict`: from any number of files to a CSV, a batch at a time."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from msda_dist.errors import InputError
from msda_dist.progress import waiting
from msda_dist.serving.predictor import Decisions, Predictor, Status
from msda_dist.serving.reading import ImageFiles
from msda_dist.storage.ownership import WasOurs, writing
from msda_dist.storage.spreadsheets import as_text
from msda_dist.storage.upgrades.models import features_beside, is_predictions


def predict_files(
    predictor: Predictor, inputs: ImageFiles, out: Path, features: Path | None, raw: bool
) -> Counter[str]:
    """Return the number of rows of each `Status`. The files appear once they are whole."""
    if not inputs.files:
        raise inputs.refusal(f"Found no image in {inputs.places}. Check the path.")
    model, counts = predictor.model, Counter[str]()
    top_k = min(predictor.top_k, len(model.classes))
    last_columns = ["status", "familiarity"] if model.scorer else ["status"]
    with (
        _array_writer(features, model.description.features, features_beside(out)) as append,
        prediction_writer(out, top_k, last_columns, raw) as write,
        inputs.reading(model.reader) as images,
        waiting("Predicting", total=len(inputs.files)) as wait,
    ):
        for decisions, rows in predictor.predict(images):
            is_unreadable = decisions.status == Status.ERROR
            append(np.where(is_unreadable[:, None], np.nan, rows["features"]))
            for name, cells in zip(rows["names"], _cells(decisions, model.classes), strict=True):
                write(name, *cells)
            counts.update(decisions.status.tolist())
            wait.advance(len(decisions.status))
    return counts


def _cells(decisions: Decisions, classes: Sequence[str]) -> Iterator[tuple]:
    """For each image, its pairs of class and confidence, its status and any familiarity."""
    for row, status in enumerate(decisions.status_texts()):
        runners_up = (classes[label] for label in decisions.top_labels[row, 1:])
        names = decisions.class_names[row], *runners_up
        is_read = decisions.status[row] != Status.ERROR
        guesses = list(zip(names, decisions.top_confidences[row], strict=True)) if is_read else []
        if decisions.familiarity is None:
            yield guesses, status
        else:
            yield guesses, status, f"{decisions.familiarity[row]:.6f}" if is_read else ""


@contextmanager
def prediction_writer(
    path: Path, top_k: int = 1, last_columns: Sequence[str] = (), raw: bool = False
) -> Iterator[Callable[..., None]]:
    """Yield a function that writes a row: a path, pairs of class and confidence, and the rest.

    Unless `raw`, names stay text in a spreadsheet. The file appears once it is whole.
    """
    text = str if raw else as_text
    header = ["path", "class", "confidence"]
    for rank in range(2, top_k + 1):
        header += [f"class_{rank}", f"confidence_{rank}"]

    def write(name: str, guesses: Sequence[tuple[str, float]], *rest: str) -> None:
        cells = [cell for guess, p in guesses for cell in (text(guess), f"{p:.6f}")]
        writer.writerow([text(name), *(cells or ["", ""] * top_k), *rest])

    with (
        writing(path, is_predictions) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*header, *last_columns])
        yield write


@contextmanager
def _array_writer(
    path: Path | None, width: int, was_ours: WasOurs
) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends rows. NumPy's header leaves room for their number to grow."""
    if path is None:
        yield lambda rows: None
        return
    prepare_output(path, ".npy")
    with writing(path, was_ours) as scratch, scratch.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, width)})
        start = file.tell()
        yield lambda rows: file.write(rows.astype("<f4").tobytes())
        count = (file.tell() - start) // (4 * width)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, width)})


def prepare_output(path: Path, suffix: str) -> None:
    """The suffix is required so that a mistyped command overwrites no image or model."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"Cannot write to {path}. Give a file name that ends in {suffix}.")
    path.parent.mkdir(parents=True, exist_ok=True)

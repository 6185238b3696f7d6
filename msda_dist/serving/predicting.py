"""`msda predict`: from any number of files to a CSV, a batch at a time."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from msda_dist.errors import InputError
from msda_dist.progress import waiting
from msda_dist.serving.predictor import Predictor, Status
from msda_dist.serving.reading import ImageFiles
from msda_dist.storage.ownership import WasOurs, writing
from msda_dist.storage.spreadsheets import as_text
from msda_dist.storage.upgrades.models import features_beside, is_predictions


class Predicted(NamedTuple):
    counts: Counter[str]
    """The number of rows of each `Status`."""
    unanswered: set[str]
    """The images that were read, and got no class."""


def predict_files(
    predictor: Predictor, inputs: ImageFiles, out: Path, features: Path | None, raw: bool
) -> Predicted:
    """The files appear once they are whole."""
    if not inputs.files:
        raise inputs.refusal(f"Found no image in {inputs.places}. Check the path.")
    model, done = predictor.model, Predicted(Counter(), set())
    top_k, text = min(predictor.top_k, len(model.classes)), str if raw else as_text
    columns = ["status", *(["familiarity"] if model.scorer else [])]
    columns += ["best_guess"] if predictor.may_withhold else []
    columns += [f"p:{name}" for name in model.classes] if predictor.with_probabilities else []
    with (
        _array_writer(features, model.description.features, features_beside(out)) as append,
        prediction_writer(out, top_k, columns, raw) as write,
        inputs.reading(model.reader) as images,
        waiting("Predicting", total=len(inputs.files)) as wait,
    ):
        for decisions, rows in predictor.predict(images):
            is_unreadable = decisions.status == Status.ERROR
            append(np.where(is_unreadable[:, None], np.nan, rows["features"]))
            for row, status in enumerate(decisions.status_texts()):
                if is_unreadable[row]:
                    write(rows["names"][row], [], status, *[""] * (len(columns) - 1))
                    continue
                best, *runners_up = (model.classes[label] for label in decisions.top_labels[row])
                names = decisions.class_names[row], *runners_up
                guesses = list(zip(names, decisions.top_confidences[row], strict=True))
                rest = (
                    [] if decisions.familiarity is None else [f"{decisions.familiarity[row]:.6f}"]
                )
                rest += [text(best)] if predictor.may_withhold else []
                if predictor.with_probabilities:
                    rest += [f"{p:.6f}" for p in rows["probabilities"][row]]
                write(rows["names"][row], guesses, status, *rest)
            done.unanswered.update(rows["names"][~is_unreadable & (decisions.status != Status.OK)])
            done.counts.update(decisions.status.tolist())
            wait.advance(len(decisions.status))
    return done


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

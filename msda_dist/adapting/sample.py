"""A few target images for the user to label: drawing them, and reading the labels back."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from msda_dist.adapting.folder import SAMPLE, SAMPLE_IMAGES
from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.building.readers.resolve_paths import read_text, tidy_path
from msda_dist.data.building.readers.tables import table_rows
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.names import label_text, loose_key, name_key
from msda_dist.errors import InputError, unknown
from msda_dist.randomness import permutation
from msda_dist.storage.files import write_bytes
from msda_dist.storage.spreadsheets import as_text

OTHER = "other"
_LEAST_IMAGES, _PER_CLASS = 100, 4


def strata_of(predictions: np.ndarray, chosen: int) -> np.ndarray:
    """Group by the chosen model's class and by whether the other agrees, since disputes decide."""
    return 2 * predictions[chosen] + (predictions[0] != predictions[1])


def draw(strata: np.ndarray, classes: int) -> list[int]:
    """Draw rows of the target, equally many from each stratum while it has any, and shuffle."""
    order = permutation(len(strata), "sample")
    turns = np.empty(len(order), int)
    for stratum in np.unique(strata):
        members = strata[order] == stratum
        turns[members] = np.arange(members.sum())
    taken = np.argsort(turns, kind="stable")[: max(_LEAST_IMAGES, _PER_CLASS * classes)]
    return order[taken][permutation(len(taken), "sample's order")].tolist()


def write(out: Path, files: Sequence[bytes], originals: Sequence[str]) -> None:
    """Write the images and the table, without predictions, which would sway the labels.

    A table that exists already is the user's, and is left alone.
    """
    (out / SAMPLE_IMAGES).mkdir(exist_ok=True)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", "label", "original"])
    for number, (file, original) in enumerate(zip(files, originals, strict=True), 1):
        path = f"{SAMPLE_IMAGES}/{number:03d}.{'jpg' if is_jpeg(file) else 'png'}"
        (out / path).write_bytes(file)
        writer.writerow([path, "", as_text(original)])
    if not (out / SAMPLE).exists():
        write_bytes(out / SAMPLE, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def read_labels(path: Path, count: int, classes: Sequence[str]) -> dict[int, int]:
    """Each label by its place in the sample. An image of no class gets `len(classes)`."""
    file = DiskFile(path.parent, path.name)
    labels: dict[int, int] = {}
    for line, row in table_rows(file, read_text(file), []):
        if (written := label_text(row.get("label", ""))) is None:
            continue
        number = PurePosixPath(tidy_path(row["path"])).stem
        if not (number.isascii() and number.isdecimal() and 1 <= int(number[:9]) <= count):
            raise InputError(
                f"{path}, line {line}: {row['path']} is not in the sample. Fill in the column "
                f"`label` of {SAMPLE}, and leave the paths as they are."
            )
        if (label := _label(written, [*classes, OTHER])) is None:
            raise InputError(f"{path}, line {line}: {unknown('class', written, [*classes, OTHER])}")
        if labels.setdefault(int(number) - 1, label) != label:
            raise InputError(f"{path}, line {line}: {row['path']} has two labels. Keep one.")
    return labels


def _label(written: str, names: list[str]) -> int | None:
    """Match ever more loosely until one class fits. A spreadsheet takes the zeros off 007."""
    for key in (name_key, loose_key, lambda name: loose_key(name).lstrip("0") or name):
        matches = [n for n, name in enumerate(names) if key(name) and key(name) == key(written)]
        if len(matches) == 1 or (matches and key is name_key):
            return matches[0]
    return None

"""Reading Digit-Five's MATLAB files."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from msda_dist.data.sources.file_refs import FileRef, MemoryFile
from msda_dist.data.sources.reader import Entry
from msda_dist.errors import InputError, first_line

ArrayPath = tuple[str | int, ...]
"""Locates an array in a file: a variable's name, and then indices into its cells."""


def from_matlab(
    file: FileRef, images: ArrayPath, labels: ArrayPath, domain: str, split: str, limit: int | None
) -> Iterator[Entry]:
    """The subset of `limit` images is the same in every build, and does not depend on labels."""
    from scipy.io import loadmat

    from msda_dist.randomness import permutation  # Slow: that module imports torch.

    try:
        content = loadmat(io.BytesIO(file.read()), variable_names=[images[0], labels[0]])
        digits = _digits(_at(content, labels))
        pixels = _pixels(_at(content, images), len(digits))
    except KeyError as error:
        raise InputError(f"{file} has no variable {error}. Get Digit-Five's own file.") from None
    except Exception as error:  # scipy raises many types on a damaged or foreign file.
        raise InputError(
            f"Cannot read {file} ({first_line(error)}). Get Digit-Five's own file."
        ) from None
    _, height, width, channels = pixels.shape
    header = f"P{6 if channels == 3 else 5} {width} {height} 255 ".encode()
    for row in permutation(len(digits), "subset", domain, split)[:limit]:
        original = MemoryFile(
            file.container, f"{file.name}/{split}/{row}", header + pixels[row].tobytes()
        )
        yield Entry(original, domain, split, str(digits[row]), f"{domain}/{split}/{row}")


def _at(content: Any, path: ArrayPath) -> np.ndarray:
    for step in path:
        content = content[step]
    return np.asarray(content)


def _digits(labels: np.ndarray) -> np.ndarray:
    """Labels are stored as one-hot rows, or as numbers in which 10 means 0."""
    is_one_hot = labels.ndim == 2 and labels.shape[1] == 10 and (labels.sum(1) == 1).all()
    digits = labels.argmax(1) if is_one_hot else labels.ravel()
    if not np.isin(digits, range(11)).all():
        raise ValueError("its labels are not digits")
    return digits.astype(int) % 10


def _pixels(array: np.ndarray, count: int) -> np.ndarray:
    """Return uint8 [count, height, width, 1 or 3], from any of the layouts that the files use."""
    if array.ndim == 4 and array.shape[2:] == (3, count) and array.shape[0] == array.shape[1]:
        array = np.moveaxis(array, 3, 0)
    if array.ndim == 2:
        array = array.reshape(len(array), int(array.shape[1] ** 0.5), -1)
    if array.ndim == 3:
        array = array[..., None]
    if array.shape[3] not in (1, 3):
        array = np.moveaxis(array, 1, 3)
    if len(array) != count or array.shape[3] not in (1, 3):
        raise ValueError(f"it has {count} labels, and images of the shape {array.shape}")
    if array.dtype.kind == "f":
        array = (array * (255 if array.max() < 2 else 1)).round()
    return array.clip(0, 255).astype(np.uint8)

"""Finding the files that a list or a table names, as typed on any system."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

from msda_dist.data.names import clean_name, domain_and_split, name_key
from msda_dist.data.sources.file_refs import DiskFile, FileRef, is_image
from msda_dist.data.sources.listing import MAX_DEPTH, is_hidden, walk_folder
from msda_dist.errors import InputError, nearest

_PATHS_TRIED, _FILES_COMPARED, _MAX_NAME_LENGTH = 64, 10_000, 255
_ID = "/"
"""Starts the keys of images' ids in `_names_by_key`. No file's name can hold this character."""


def tidy_path(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/"))


def id_key(name: str) -> str:
    """The key that matches a file's name to its id in a table: no suffix, no leading zeros."""
    stem = name_key(name.rpartition(".")[0] if is_image(name) else name)
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem


def locate(
    file: FileRef, paths: Sequence[str], images: Path | None
) -> tuple[list[tuple[FileRef, str]], list[str]]:
    """Return each path's file with the path to record, and notes. A missing file fails when read.

    Paths start at `images`, or else at the folder of `file`, which lists them. If that file has
    been moved, or was written on another machine, we choose the starting folder and the prefix to
    drop with which most of its paths exist.
    """
    base = images or file.path.parent
    find = partial(_find, listing=cache(_names_by_key))
    sample = paths[:: -(-len(paths) // _PATHS_TRIED)]
    above = Path(os.path.abspath(base)).parent  # noqa: PTH100
    starts = [base, base / "images"] + ([] if images else [above, above / "images"])
    folders = sample[0].split("/")[:-1][:MAX_DEPTH]
    prefixes = ["", *("/".join(folders[:n]) + "/" for n in range(1, len(folders) + 1))]

    def hits(candidate: tuple[str, Path]) -> int:
        prefix, start = candidate
        return sum(find(start, path.removeprefix(prefix)) is not None for path in sample)

    prefix, start = best = max(((p, s) for p in prefixes for s in starts), key=hits)
    if not hits(best) and (inner := _image_subfolder(file, base, lambda s: hits(("", s)))):
        prefix, start = best = "", inner
    if not hits(best):
        raise missing_images_error(file, sample[0], _some_files(base))
    notes = []
    if best != ("", base):
        dropped = f", without '{prefix}'" if prefix else ""
        notes.append(f"Found the images of {file} in {start}{dropped}.")
    found: list[tuple[FileRef, str]] = []
    for path in paths:
        name = find(start, path.removeprefix(prefix)) or path
        recorded = os.path.relpath(name, start) if name.startswith("/") else name
        found.append((DiskFile(start, name), clean_name(recorded)))
    return found, notes


def missing_images_error(file: FileRef, listed: str, present: Iterable[FileRef]) -> InputError:
    """The error shows a `listed` path beside the image whose name is most like it."""
    images = {posixpath.basename(image.name): image for image in present if is_image(image.name)}
    problem = f"The images that {file} names are not there"
    start = "Paths start at that file's folder; --images DIR gives another start."
    name = posixpath.basename(listed)[-_MAX_NAME_LENGTH:]
    if (match := nearest(name, images, cutoff=0.4)) is None:
        return InputError(f"{problem}, such as {listed[:500]}. {start}")
    rename = (
        "The names differ: make them the same, in the table or on the disk. If the images are "
        "elsewhere, give --images DIR."
    )
    fix = start if id_key(match) == id_key(name) else rename
    return InputError(f"{problem}.\n  listed:  {listed[:500]}\n  nearest: {images[match]}\n  {fix}")


def _some_files(folder: Path) -> list[FileRef]:
    files: list[FileRef] = []
    with suppress(OSError, InputError):
        visible = (file for file in walk_folder(folder) if not is_hidden(file.name))
        files.extend(islice(visible, _FILES_COMPARED))
    return files


def _image_subfolder(file: FileRef, base: Path, hits: Callable[[Path], int]) -> Path | None:
    """Find the subfolder with a table's images, as Kaggle's `train.csv` has `train_images/`."""
    split = domain_and_split(Path(file.name).stem)[1]
    scores = {
        path: (found, domain_and_split(path.name)[1] == (split or "train"))
        for path in sorted(base.glob("[!.]*/"))[:_PATHS_TRIED]
        if (found := hits(path))
    }
    best = [path for path, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(
            f"The images that {file} names could be those of {best[0]} or of {best[1]}. Say "
            "which with --images DIR."
        )
    return best[0] if best else None


def _find(start: Path, path: str, listing: Callable[[Path], dict[str, list[str]]]) -> str | None:
    """Return the path as the disk spells it. On Windows and macOS its letter case may differ."""
    if os.path.isfile(os.path.join(start, path)):  # noqa: PTH113, PTH118
        return path
    spelt = ""
    for part in path.split("/"):
        names = [part] if part in ("", "..") else listing(start / spelt).get(name_key(part))
        if not names and not is_image(part):
            names = listing(start / spelt).get(_ID + id_key(part))
        if not names or (len(names) > 1 and part not in names):
            return None
        spelt += (part if part in names else names[0]) + "/"
    return spelt[:-1] if (start / spelt).is_file() else None


def _names_by_key(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.glob("*"):
        names.setdefault(name_key(path.name), []).append(path.name)
        if is_image(path.name):
            names.setdefault(_ID + id_key(path.name), []).append(path.name)
    return names

"""What a file's place says about it: `<domain>/[<split>/][<class>/]<image>`."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from msda_dist.data import originals
from msda_dist.data.originals import Original
from msda_dist.errors import InputError, unknown

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_EXPECTED = "Arrange images as <domain>/<class>/<image>, or <domain>/<image> without labels."

Placed = tuple[tuple[str, ...], Original]
"""A file with the folders above it, from some level down."""


@dataclass(frozen=True, slots=True)
class Entry:
    original: Original
    domain: str
    split: str
    class_name: str | None
    path: str
    """From the domain down, as the shard records it."""


def find_entries(source: Path, out: Path, unlabelled: Collection[str] = ()) -> list[Entry]:
    """The images of a folder, a zip, or a folder of zips."""
    if source.is_dir():
        placed = _below_wrappers(_placed(list(originals.in_folder(source, skip=out))))
        unpacked = {folders[0] for folders, _ in placed if folders}
        for path in originals.zips_in(source):
            if path.stem not in unpacked and not (source / path.stem).is_dir():
                placed += [item for item in _placed_zip(path) if item[0][0] not in unpacked]
    elif source.suffix.lower() == ".zip" and source.exists():
        placed = _placed_zip(source)
    else:
        problem = "is neither a folder nor a zip" if source.exists() else "does not exist"
        raise InputError(f"{source} {problem}. Give the folder that holds one folder per domain.")

    domains: dict[str, list[Placed]] = defaultdict(list)
    for folders, original in placed:
        if folders:  # A picture beside the domain folders belongs to none of them.
            domains[folders[0]].append((folders[1:], original))
    if not domains:
        raise InputError(f"Found no domain folder with images in {source}. {_EXPECTED}")
    for name in unlabelled:
        if name not in domains:
            raise InputError("--unlabelled: " + unknown("domain", name, sorted(domains)))
    entries = [
        entry
        for name, files in sorted(domains.items())
        for entry in _entries(name, files, labelled=name not in unlabelled)
    ]
    if all(entry.class_name is None for entry in entries):
        raise InputError(
            f"No image in {source} has a class. If it is one domain, give the folder above it. "
            + _EXPECTED
        )
    return entries


def class_key(name: str) -> str:
    """Names with one key are one class."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _entries(domain: str, files: list[Placed], labelled: bool) -> list[Entry]:
    tops = {folders[0].lower() if folders else "" for folders, _ in files}
    # `train` alone above images is a class: the vehicle.
    has_splits = tops <= _SPLITS.keys() and (len(tops) > 1 or len(files[0][0]) > 1)
    entries = []
    for folders, original in files:
        path = "/".join((domain, *folders, _text(original.parts[-1])))
        split = _SPLITS[folders[0].lower()] if has_splits else "train"
        classes = folders[has_splits:] if labelled else ()
        if len(classes) > 1:
            raise InputError(
                f"{original} is nested too deeply to tell its class. {_EXPECTED} "
                f"If '{domain}' has no labels, add --unlabelled '{domain}'."
            )
        entries.append(Entry(original, domain, split, classes[0] if classes else None, path))
    return entries


def _placed(files: list[Original]) -> list[Placed]:
    return [(tuple(map(_text, file.parts[:-1])), file) for file in files]


def _placed_zip(path: Path) -> list[Placed]:
    """A zip holds domain folders, or is itself one domain and gives that its name."""
    placed = _below_wrappers(_placed(list(originals.in_zip(path))))
    tops = {folders[:1] for folders, _ in placed}
    depth = max((len(folders) for folders, _ in placed), default=0)
    only_splits = all(top and top[0].lower() in _SPLITS for top in tops)
    if depth == 0 or (depth == 1 and len(tops) > 1) or only_splits:
        return [((_text(path.stem), *folders), file) for folders, file in placed]
    return [item for item in placed if item[0]]


def _below_wrappers(placed: list[Placed]) -> list[Placed]:
    """Drop folders that only wrap all the domains, as an archive's top folder does."""
    while (
        len({folders[:1] for folders, _ in placed}) == 1
        and any(len(folders) > 2 for folders, _ in placed)
        and not all(folders[1:] and folders[1].lower() in _SPLITS for folders, _ in placed)
    ):
        placed = [(folders[1:], file) for folders, file in placed]
    return placed


def _text(name: str) -> str:
    """A file name as users type it: composed, and valid even if the disk's bytes are not."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())

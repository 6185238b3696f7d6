"""Telling what each SOURCE of a build is, and handing it to its reader."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path, PurePosixPath

from msda_dist.data.building.readers import folders
from msda_dist.data.building.readers.entries import Entry, ReadContext
from msda_dist.data.building.readers.file_refs import (
    DiskFile,
    FileRef,
    archive_stem,
    in_archive,
    in_folder,
    is_archive,
    is_image,
)
from msda_dist.data.building.readers.lists import (
    Line,
    from_lists,
    meaningful_lines,
    parse_line,
    parse_list,
)
from msda_dist.data.building.readers.resolve_paths import read_text
from msda_dist.data.building.readers.tables import find_header, from_table
from msda_dist.data.building.readers.webdatasets import from_webdataset
from msda_dist.data.images import UnreadableImage
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import SPLITS, domain_and_split, name_key, typed
from msda_dist.errors import InputError

_TABLES, _LISTS = (".csv", ".tsv"), (".txt", ".lst", ".list")


def read_sources(sources: Sequence[Path], reading: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    indexes: list[FileRef] = []
    for source in sources:
        if source.is_dir():
            found, named = _folder(source, reading)
        elif is_archive(source.name):
            found, named = _archive(source, (), reading), []
        elif source.suffix.lower() in _TABLES + _LISTS:
            found, named = [], [DiskFile(source.parent, source.name)]
        else:
            raise InputError(
                f"Cannot tell what {source} is. Give a folder, a zip, a tar, a .txt list or a .csv "
                "or .tsv table. MATLAB files need --benchmark digit-five."
            )
        if not found and not named:
            raise InputError(
                f"Found no image in {source}. Arrange images as <domain>/<class>/<image>, or "
                "<domain>/<image> without labels. MATLAB files need --benchmark digit-five."
            )
        entries += found
        indexes += named
    return entries + _named_in(indexes, reading)


def _named_in(indexes: list[FileRef], reading: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    lists: dict[FileRef, list[Line]] = {}
    for file in indexes:
        text = read_text(file)
        if file.name.lower().endswith(_TABLES) or find_header(text):
            entries += from_table(file, text, reading)
        else:
            lists[file] = parse_list(file, text)
    return entries + from_lists(lists, reading)


def _folder(source: Path, reading: ReadContext) -> tuple[list[Entry], list[FileRef]]:
    """Its images and archives, or else the lists and tables at its top."""
    files = list(in_folder(source, skip=reading.out))
    if (source / MANIFEST).exists() and any(file.name.endswith(".idx") for file in files):
        raise InputError(f"{source} holds shards already. Train on it with data.root={source}.")
    images = folders.placed(file for file in files if is_image(file.name))
    indexes = {file: _has_labels(file) for file in files if "/" not in file.name}
    if any(indexes.values()) or (not images and False in indexes.values()):
        named = [file for file, labelled in indexes.items() if labelled is not None]
        if images:
            reading.notes.append(
                f"Read only the images named in {', '.join(file.name for file in named)}. To "
                f"read the {len(images):,} of {source} by their folders, move those files away."
            )
        return [], named

    entries = folders.from_folder(images, typed(source.resolve().name), reading) if images else []
    # Left alone: an archive that is also there unpacked, and one that lies among a domain's images.
    unpacked = {name_key(entry.domain) for entry in entries}
    taken = {each[0] for each, _ in images if each}
    for above, file in folders.placed(file for file in files if is_archive(file.name)):
        if (above[0] if above else typed(archive_stem(file.name))) not in taken:
            found = _archive(source / file.name, above, reading)
            entries += [e for e in found if reading.domain or name_key(e.domain) not in unpacked]
    return entries, []


def _has_labels(file: FileRef) -> bool | None:
    """None for a file that is no list or table of images, such as a README."""
    suffix = PurePosixPath(file.name).suffix.lower()
    if suffix not in _TABLES + _LISTS:
        return None
    try:
        text = file.read().decode("utf-8-sig", errors="replace")  # A fault is named on reading.
    except UnreadableImage:
        return None
    if header := find_header(text):
        is_prediction = "confidence" in map(name_key, header[2])
        return None if is_prediction else True
    lines = [parse_line(line) for line in meaningful_lines(text).values()]
    if suffix in _LISTS and lines and 2 * lines.count(None) <= len(lines):
        return any(line.label for line in lines if line)
    return None


def _archive(path: Path, above: tuple[str, ...], reading: ReadContext) -> list[Entry]:
    """`above` are the folders between the SOURCE and the archive."""
    files, stem = in_archive(path, reading.scratch), typed(archive_stem(path.name))
    name, split = domain_and_split(stem)
    split = next((SPLITS[each.lower()] for each in above if each.lower() in SPLITS), split)
    outer = [each for each in above if each.lower() not in SPLITS]
    domain = next(filter(None, chain([reading.domain], outer, [name, path.resolve().parent.name])))
    if path.suffix.lower() != ".zip" and (
        entries := from_webdataset(files, domain, split or "train")
    ):
        return entries
    images = folders.placed(file for file in files if is_image(file.name))
    if not images:
        return []
    read = folders.as_domain if outer else folders.from_archive
    entries = read(images, domain, reading)
    for entry in entries:
        if split and entry.domain == domain and entry.split == "train":
            entry.split = split
        if outer or split or name != stem:  # Other archives of the domain may repeat its names.
            entry.path = typed(f"{'/'.join((*above, path.name))}/{entry.original.name}")
    return entries

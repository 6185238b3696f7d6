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
from msda_dist.data.names import SPLITS, clean_name, domain_and_split, name_key
from msda_dist.errors import InputError

_TABLES, _LISTS = (".csv", ".tsv"), (".txt", ".lst", ".list")


def read_sources(sources: Sequence[Path], context: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    list_files: list[FileRef] = []
    for source in sources:
        if source.is_dir():
            found, named = _folder(source, context)
        elif is_archive(source.name):
            found, named = _archive(source, (), context), []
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
        list_files += named
    return entries + _read_list_files(list_files, context)


def _read_list_files(list_files: list[FileRef], context: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    lists: dict[FileRef, list[Line]] = {}
    for file in list_files:
        text = read_text(file)
        if file.name.lower().endswith(_TABLES) or find_header(text):
            entries += from_table(file, text, context)
        else:
            lists[file] = parse_list(file, text)
    return entries + from_lists(lists, context)


def _folder(source: Path, context: ReadContext) -> tuple[list[Entry], list[FileRef]]:
    """Return a folder's entries, or else the lists and tables at its top, which take precedence."""
    files = list(in_folder(source, skip=context.out))
    if (source / MANIFEST).exists() and any(file.name.endswith(".idx") for file in files):
        raise InputError(f"{source} holds shards already. Train on it with data.root={source}.")
    images = folders.with_folders(file for file in files if is_image(file.name))
    list_files = {file: _has_labels(file) for file in files if "/" not in file.name}
    if any(list_files.values()) or (not images and False in list_files.values()):
        named = [file for file, labelled in list_files.items() if labelled is not None]
        if images:
            context.notes.append(
                f"Read only the images named in {', '.join(file.name for file in named)}. To "
                f"read the {len(images):,} of {source} by their folders, move those files away."
            )
        return [], named

    entries = (
        folders.from_folder(images, clean_name(source.resolve().name), context) if images else []
    )
    # An archive is skipped if it is also there unpacked, or if it lies among a domain's images.
    unpacked = {name_key(entry.domain) for entry in entries}
    taken = {each[0] for each, _ in images if each}
    for above, file in folders.with_folders(file for file in files if is_archive(file.name)):
        if (above[0] if above else clean_name(archive_stem(file.name))) not in taken:
            found = _archive(source / file.name, above, context)
            entries += [e for e in found if context.domain or name_key(e.domain) not in unpacked]
    return entries, []


def _has_labels(file: FileRef) -> bool | None:
    """Return whether a list or table has labels, or None for any other file, such as a README."""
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


def _archive(path: Path, above: tuple[str, ...], context: ReadContext) -> list[Entry]:
    """`above` are the folders between the SOURCE and the archive."""
    files, stem = in_archive(path, context.scratch), clean_name(archive_stem(path.name))
    name, split = domain_and_split(stem)
    split = next((SPLITS[each.lower()] for each in above if each.lower() in SPLITS), split)
    outer = [each for each in above if each.lower() not in SPLITS]
    domain = next(filter(None, chain([context.domain], outer, [name, path.resolve().parent.name])))
    if path.suffix.lower() != ".zip" and (
        entries := from_webdataset(files, domain, split or "train")
    ):
        return entries
    images = folders.with_folders(file for file in files if is_image(file.name))
    if not images:
        return []
    read = folders.as_domain if outer else folders.from_archive
    entries = read(images, domain, context)
    for entry in entries:
        if split and entry.domain == domain and entry.split == "train":
            entry.split = split
        if outer or split or name != stem:  # Other archives of the domain may repeat its names.
            entry.path = clean_name(f"{'/'.join((*above, path.name))}/{entry.original.name}")
    return entries

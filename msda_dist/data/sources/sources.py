"""Telling what each SOURCE of a build is, and handing it to its reader."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msda_dist.data.images import UnreadableImage
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import SPLITS, clean_name, domain_and_split, is_numbered, name_key
from msda_dist.data.sources import folders, grids
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.data.sources.file_refs import (
    DiskFile,
    FileRef,
    MemoryFile,
    archive_stem,
    is_archive,
    is_image,
    shard_stem,
)
from msda_dist.data.sources.lists import (
    Line,
    from_lists,
    meaningful_lines,
    parse_line,
    parse_list,
)
from msda_dist.data.sources.nested_tables import labelled_tables, read_with_tables
from msda_dist.data.sources.resolve_paths import read_text
from msda_dist.data.sources.table_entries import from_table
from msda_dist.data.sources.tables import UnknownColumns, open_tables
from msda_dist.data.sources.webdatasets import from_webdataset
from msda_dist.errors import InputError

_LISTS = ".txt", ".lst", ".list"


def read_sources(sources: Sequence[Path], context: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    list_files: list[FileRef] = []
    for source in sources:
        if source.is_dir():
            found, named = _folder(source, context)
        elif is_archive(source.name):
            found, named = _archive(source, (), context), []
        elif source.suffix.lower() in grids.SUFFIXES + _LISTS:
            found, named = [], [DiskFile(source.parent, source.name)]
        else:
            raise InputError(
                f"Cannot tell what {source} is. Give a folder, a zip, a tar, a .txt list or a "
                f"table ({', '.join(grids.SUFFIXES)}). MATLAB files need --benchmark digit-five."
            )
        if not found and not named:
            context.settle(entries)
            problem = (
                f"Found no image in {source}. Arrange images as <domain>/<class>/<image>, or "
                "<domain>/<image> without labels. MATLAB files need --benchmark digit-five."
            )
            raise InputError("\n  ".join([problem, *context.account.warnings()]))
        entries += found
        list_files += named
    for domain, archives in context.archives.items():
        if len(archives) > 1:
            context.notes.append(
                f"Read {len(archives):,} archives, such as {archives[0]} and {archives[1]}, as one "
                f"domain, '{domain}'. If each is a domain, put each in a folder of that name."
            )
    return entries + _read_list_files(list_files, context)


def _read_list_files(list_files: list[FileRef], context: ReadContext) -> list[Entry]:
    entries: list[Entry] = []
    lists: dict[FileRef, list[Line]] = {}
    for file in list_files:
        if grids.suffix_of(file) in grids.SUFFIXES or _is_a_table(file, context):
            entries += from_table(file, context)
        else:
            lists[file] = parse_list(file, read_text(file))
    return entries + from_lists(lists, context)


def _is_a_table(file: FileRef, context: ReadContext) -> bool:
    with suppress(UnknownColumns):
        return bool(open_tables(file, context.columns))
    return False


def _folder(source: Path, context: ReadContext) -> tuple[list[Entry], list[FileRef]]:
    """Return a folder's entries, or else the lists and tables at its top, which take precedence."""
    files = context.in_folder(source)
    if (source / MANIFEST).exists() and any(file.name.endswith(".idx") for file in files):
        raise InputError(f"{source} holds shards already. Train on it with data.root={source}.")
    images = folders.with_folders(file for file in files if is_image(file.name))
    list_files = {file: _has_labels(file, context) for file in files if "/" not in file.name}
    if any(list_files.values()) or (not images and False in list_files.values()):
        named = [file for file, labelled in list_files.items() if labelled is not None]
        if images:
            context.notes.append(
                f"Read only the images named in {', '.join(file.name for file in named)}. To "
                f"read the {len(images):,} of {source} by their folders, move those files away."
            )
        return [], named

    name = clean_name(source.resolve().name)
    entries = read_with_tables(
        files, lambda own, _: folders.from_folder(own, name, context), context
    )
    # Parquet files with no image beside them hold their own.
    beside = {above[:n] for above, _ in images for n in range(len(above) + 1)}
    for above, file in folders.with_folders(f for f in files if grids.suffix_of(f) == ".parquet"):
        if above not in beside and labelled_tables(file, context):
            entries += from_table(file, context)
    # An archive is skipped if it is also there unpacked, or if it lies among a domain's images.
    unpacked = {name_key(entry.domain) for entry in entries}
    taken = {each[0] for each, _ in images if each}
    for above, file in folders.with_folders(file for file in files if is_archive(file.name)):
        if (above[0] if above else clean_name(archive_stem(file.name))) not in taken:
            found = _archive(source / file.name, above, context)
            entries += [e for e in found if context.domain or name_key(e.domain) not in unpacked]
    return entries, []


def _has_labels(file: FileRef, context: ReadContext) -> bool | None:
    """Return whether a list or table has labels, or None for any other file, such as a README."""
    if (suffix := grids.suffix_of(file)) not in grids.SUFFIXES + _LISTS:
        return None
    if suffix in grids.SUFFIXES and suffix not in grids.DELIMITED:
        return bool(labelled_tables(file, context)) or None
    try:
        text = file.read().decode("utf-8-sig", errors="replace")  # A fault is named on reading.
    except UnreadableImage:
        return None
    lenient = MemoryFile(file.container, file.name, text.encode())
    if suffix in grids.DELIMITED or _is_a_table(lenient, context):
        return bool(labelled_tables(lenient, context)) or None
    lines = [parse_line(line) for line in meaningful_lines(text).values()]
    if lines and 2 * lines.count(None) <= len(lines):
        return any(line.label for line in lines if line)
    return None


def _archive(path: Path, above: tuple[str, ...], context: ReadContext) -> list[Entry]:
    """`above` are the folders between the SOURCE and the archive."""
    files, stem = context.in_archive(path), clean_name(archive_stem(path.name))
    is_tar = path.suffix.lower() != ".zip"
    name, split = domain_and_split(shard_stem(path, stem) if is_tar else stem)
    split = next((SPLITS[each.lower()] for each in above if each.lower() in SPLITS), split)
    outer = [each for each in above if each.lower() not in SPLITS]
    domain = next(filter(None, chain([context.domain], outer, [name, path.resolve().parent.name])))

    def recorded(entries: list[Entry]) -> list[Entry]:
        for each in () if outer or split or context.domain else {e.domain for e in entries}:
            context.archives.setdefault(each, []).append(path)
        return entries

    if is_tar and (entries := from_webdataset(files, domain, split or "train", context)):
        return recorded(entries)

    def read(images: list[folders.NestedFile], is_one_domain: bool) -> list[Entry]:
        reader = folders.as_domain if outer or is_one_domain else folders.from_archive
        return reader(images, domain, context)

    entries = read_with_tables(files, read, context)
    for entry in entries:
        if split and entry.domain == domain and entry.split == "train":
            entry.split = split
        # Other archives of the domain may repeat its names.
        if outer or split or name != stem or (is_numbered(stem) and entry.domain != stem):
            entry.path = clean_name(f"{'/'.join((*above, path.name))}/{entry.original.name}")
    return recorded(entries)

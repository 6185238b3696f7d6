"""Choosing the reader of each SOURCE: `read_sources` for a build, `find_images` for a model."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from msda_dist.data.sources import readers
from msda_dist.data.sources.account import Account, account_for
from msda_dist.data.sources.file_refs import FileRef, disk_file
from msda_dist.data.sources.listing import Listing
from msda_dist.data.sources.reader import Entry, Found, ReadOptions, SourceReader
from msda_dist.data.sources.tables import UnknownColumns
from msda_dist.errors import InputError

_MATLAB = "MATLAB files need --benchmark digit-five."


@cache
def all_readers() -> list[SourceReader]:
    names = (module.name for module in pkgutil.iter_modules(readers.__path__))
    modules = (importlib.import_module(f"{readers.__name__}.{name}") for name in names)
    return sorted((module.READER for module in modules), key=lambda reader: reader.order)


def container_reader(file: FileRef, options: ReadOptions) -> SourceReader | None:
    """Return the reader of a file that holds images, such as a folder or an archive."""
    containers = (reader for reader in all_readers() if reader.holds_images)
    return next((reader for reader in containers if reader.accepts(file, options)), None)


def read_sources(sources: Sequence[Path], options: ReadOptions) -> Found:
    """Return the images of `sources`, with their domains, splits and labels."""
    found = Found()
    label_files: dict[SourceReader, list[FileRef]] = defaultdict(list)
    for source in sources:
        file = disk_file(source)
        reader = _reader_for(file, options)
        if not reader.holds_images:
            label_files[reader].append(file)
            continue
        part = reader.read(file, options)
        found.add(part)
        if not (part.entries or part.deferred):
            problem = (
                f"Found no image in {source}. Arrange images as <domain>/<class>/<image>, or "
                f"<domain>/<image> without labels. {_MATLAB}"
            )
            raise InputError("\n  ".join([problem, *account_for(found).warnings()]))
        for label_file in part.deferred:
            label_files[_reader_for(label_file, options)].append(label_file)
    found.notes += _joined_archive_notes(found)
    for reader in all_readers():
        if reader in label_files:
            found.add(reader.read_together(label_files[reader], options))
    return found


def find_images(
    paths: Sequence[Path], scratch: Path, name_encoding: str | None = None
) -> tuple[list[FileRef], Account]:
    """Return every image in `paths`, and an account of the files that were seen.

    A path that is no container of images is taken for an image, and may fail when it is read.
    """
    options = ReadOptions(scratch, name_encoding=name_encoding)
    images, account = list[FileRef](), Account()
    for path in paths:
        file = disk_file(path)
        reader = container_reader(file, options) if path.exists() else None
        listing = reader.list_images(file, options) if reader else Listing(path, [file])
        for skipped in listing.skipped:
            account.pass_over(skipped)
        for image in listing.files:
            account.read(image)
        images += listing.files
    return images, account


def find_listed_images(
    path: Path, scratch: Path, name_encoding: str | None = None
) -> tuple[list[Entry], Account] | None:
    """Return each image that a table or a list names, once, or None if `path` is neither."""
    options, file = ReadOptions(scratch, name_encoding=name_encoding), disk_file(path)
    reader = next((reader for reader in all_readers() if reader.accepts(file, options)), None)
    if reader is None or reader.holds_images:
        return None
    try:
        found = reader.read_together([file], options)
    except UnknownColumns:
        raise InputError(
            f"{path} needs a first line that names the columns `path` and `group`. For images "
            "without groups, give their folder."
        ) from None
    return list({entry.original.place: entry for entry in found.entries}.values()), account_for(
        found
    )


def _reader_for(file: FileRef, options: ReadOptions) -> SourceReader:
    for reader in all_readers():
        if reader.accepts(file, options):
            return reader
    *kinds, last = (reader.description for reader in all_readers())
    raise InputError(f"Cannot tell what {file} is. Give {', '.join(kinds)} or {last}. {_MATLAB}")


def _joined_archive_notes(found: Found) -> Iterator[str]:
    by_domain = defaultdict(list)
    for domain, archive in found.archive_domains:
        by_domain[domain].append(archive)
    for domain, archives in by_domain.items():
        if len(archives) > 1:
            yield (
                f"Read {len(archives):,} archives, such as {archives[0]} and {archives[1]}, as one "
                f"domain, '{domain}'. If each is a domain, put each in a folder of that name."
            )

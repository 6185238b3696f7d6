"""The interface of a reader: the options that it is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import NamedTuple

from msda_dist.data.names import name_key
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.listing import Listing
from msda_dist.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    scratch: Path
    """A folder for temporary files, which lasts until the images have been read."""
    out: Path | None = None
    """The build's output folder, which is never read as input."""
    domain: str | None = None
    """The domain of every image, if the user gave `--domain`."""
    images: Path | None = None
    """Where the paths in lists and tables start, if the user gave `--images`."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's names for a table's `path`, `label` and other columns."""
    kept_labels: frozenset[str] = frozenset()
    """The `name_key` of each label that is to stay as it is written."""
    name_encoding: str | None = None
    """The encoding of the names in an archive, if they are not UTF-8."""


@dataclass(slots=True)
class Entry:
    """An image, and what its source says about it."""

    original: FileRef
    domain: str
    split: str
    class_name: str | None
    path: str
    """The path that the shard records. Entries with the same domain and path are one image."""
    group: str | None = None


def check_same_label(image: FileRef, first: Entry, second: Entry) -> None:
    labels = first.class_name or "", second.class_name or ""
    if name_key(labels[0]) != name_key(labels[1]):
        raise InputError(f"{image} is listed as '{labels[0]}' and as '{labels[1]}'. Keep one.")


class LabelFile(NamedTuple):
    """What became of a list, a table or another file that may hold labels."""

    skip_reason: str | None = None
    """None if the file was used."""
    problem: InputError | None = None
    """Raised if the build ends up with no labels, and otherwise shown as a warning."""


class Layout(NamedTuple):
    """How a domain's folders were read. The build checks whether they really are classes."""

    domain: str
    labels_are_folders: bool
    is_regular: bool = True
    """Whether every image lies directly in a class folder."""
    recurring: Sequence[str] = ()
    """The folders that recur below several class folders."""


@dataclass
class Found:
    """What a reader found. A simple reader fills in only `entries`."""

    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Warnings about what the reader assumed."""
    listings: list[Listing] = field(default_factory=list)
    """The folders and archives that were opened. Their unused files are reported."""
    label_files: dict[str, LabelFile] = field(default_factory=dict)
    """By `FileRef.place`. If a file is met twice, the later outcome counts."""
    missing: list[tuple[str, FileRef]] = field(default_factory=list)
    """Each path that names no image, with the table that has it."""
    deferred: list[FileRef] = field(default_factory=list)
    """Lists and tables for the registry to read, as if they had been given as SOURCEs."""
    layouts: list[Layout] = field(default_factory=list)
    archive_domains: list[tuple[str, Path]] = field(default_factory=list)
    """Each domain that is named by an archive or a folder in it, with that archive."""

    def add(self, other: "Found") -> None:
        self.label_files |= other.label_files
        for name in {each.name for each in fields(self)} - {"label_files"}:
            getattr(self, name).extend(getattr(other, name))

    @staticmethod
    def joined(parts: Iterable["Found"]) -> "Found":
        whole = Found()
        for part in parts:
            whole.add(part)
        return whole


class SourceReader(ABC):
    """Reads one kind of SOURCE. A reader keeps no state, and changes none of its arguments."""

    description: str
    """How an error message names this kind, such as "a folder"."""
    order = 0
    """Readers are asked in this order, and the first that accepts a file reads it."""
    holds_images = True
    """False for a list or a table, which is read last, and by the build alone."""

    @abstractmethod
    def accepts(self, file: FileRef, options: ReadOptions) -> bool: ...

    @abstractmethod
    def read(self, file: FileRef, options: ReadOptions) -> Found:
        """If `file` was met in a SOURCE folder, its name has the folders below that SOURCE."""

    def read_together(self, files: Sequence[FileRef], options: ReadOptions) -> Found:
        """Read all of a build's lists or tables of this kind, which may depend on each other."""
        return Found.joined(self.read(file, options) for file in files)

    def list_images(self, file: FileRef, options: ReadOptions) -> Listing:
        """Return every image, for a command that needs no domains or labels."""
        return Listing(file.path, [entry.original for entry in self.read(file, options).entries])

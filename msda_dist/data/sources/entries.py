"""What the readers return for each image, and the context that they share during a build."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msda_dist.data.sources.account import Account
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.listing import in_archive, in_folder
from msda_dist.errors import InputError


@dataclass(slots=True)
class Entry:
    original: FileRef
    domain: str
    split: str
    class_name: str | None
    path: str
    """The path that the shard records. Entries with the same domain and path are one image."""
    group: str | None = None


@dataclass
class ReadContext:
    scratch: Path
    out: Path
    """The build's output folder, which is never read as input."""
    domain: str | None = None
    """The domain of every image, if the user gave `--domain`."""
    images: Path | None = None
    """Where the paths in lists and tables start, if the user has said."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The user's own names for a table's `path`, `label` and other columns."""
    kept: frozenset[str] = frozenset()
    """The `name_key` of each label that the user wants as it is written."""
    name_encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    by_folder: set[str] = field(default_factory=set)
    """Domains whose labels are folders' names, and so may be no labels at all."""
    irregular: set[str] = field(default_factory=set)
    """The domains of `by_folder` in which some image is not directly in a class folder."""
    below_classes: dict[str, list[str]] = field(default_factory=dict)
    """For domains of `by_folder`, the folders that recur below several of their classes."""
    archives: dict[str, list[Path]] = field(default_factory=dict)
    """The archives of each domain that took its name from them or from a folder in them."""
    unusable: dict[str, InputError] = field(default_factory=dict)
    """Why each table that was found could not be used."""
    account: Account = field(default_factory=Account)
    _listed: list[FileRef] = field(default_factory=list)
    _explained: dict[str, str | None] = field(default_factory=dict)

    def in_folder(self, folder: Path) -> list[FileRef]:
        self._listed += (files := list(in_folder(folder, self.out, self.account.pass_over)))
        return files

    def in_archive(self, path: Path) -> list[FileRef]:
        files = in_archive(path, self.scratch, self.account.pass_over, self.name_encoding)
        self._listed += files
        self._explained[os.path.abspath(path)] = None  # noqa: PTH100
        return files

    def use_labels(self, file: FileRef) -> None:
        self.account.label_files += self._explained.get(file.place, "") is not None
        self._explained[file.place] = None
        self.unusable.pop(file.place, None)

    def explain(self, file: FileRef, reason: str) -> None:
        """Say why a file is passed over, unless it was used."""
        self._explained.setdefault(file.place, reason)

    def leave(self, file: FileRef, problem: InputError) -> None:
        """A label file cannot be used. That is an error only if the build then has no labels."""
        self.account.label_files -= self._explained.get(file.place, "") is None
        self._explained[file.place] = "their labels were not used"
        self.unusable[file.place] = problem

    def settle(self, entries: Iterable[Entry]) -> None:
        """Every listed file that gave no entry and no label has been passed over."""
        taken = {entry.original.place: entry.original for entry in entries}
        for file in taken.values():
            self.account.read(file)
        for place, file in {file.place: file for file in self._listed}.items():
            if place not in taken and (reason := self._explained.get(place, "")) is not None:
                self.account.pass_over(file, reason)

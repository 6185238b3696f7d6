"""A list with a line `path label` per image. A line may lack its label."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msda_dist.data.images import SUFFIXES
from msda_dist.data.names import (
    SPLITS,
    clean_name,
    domain_and_split,
    is_placeholder,
    label_text,
    name_key,
)
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.reader import Entry, Found, LabelFile, ReadOptions, SourceReader
from msda_dist.data.sources.resolve_paths import locate, tidy_path
from msda_dist.errors import InputError

LIST_SUFFIXES = ".txt", ".lst", ".list"

# A path may hold spaces, so it ends at its suffix.
_LINE = re.compile(
    rf'"?(.+?(?:{"|".join(map(re.escape, sorted(SUFFIXES)))}))"?(?:[\s,;]+"?([^/\\]*?|#?N/A)"?)?',
    re.I,
)
_MAX_LINE_LENGTH = 4096
_MIN_AGREEMENT = 0.9


class Line(NamedTuple):
    path: str
    label: str | None
    placeholder: str | None = None
    """What stands in the place of a label that is absent, such as -1."""

    @property
    def folder(self) -> str:
        return posixpath.basename(posixpath.dirname(self.path))


class ListReader(SourceReader):
    description = "a .txt list"
    order = 4
    holds_images = False

    def accepts(self, file: FileRef, options: ReadOptions) -> bool:
        return file.suffix in LIST_SUFFIXES

    def read(self, file: FileRef, options: ReadOptions) -> Found:
        return self.read_together([file], options)

    def read_together(self, files: Sequence[FileRef], options: ReadOptions) -> Found:
        """A list's name gives its domain and split. If names tell no domains apart, paths do."""
        lists = {file: parse_list(file) for file in files}
        folder_names = {file: _names_from_folders(lines) for file, lines in lists.items()}
        class_names = _shared_names(folder_names, lists)
        stems = {file: domain_and_split(Path(file.name).stem) for file in lists}
        named_apart = len({domain for domain, _ in stems.values()}) > 1
        found = Found(label_files={file.place: LabelFile() for file in lists})
        for file, lines in lists.items():
            located, notes = locate(file, [line.path for line in lines], options.images)
            found.notes += notes
            name, split = stems[file]
            name = options.domain or name or file.path.resolve().parent.name
            domains = [name for _ in lines]
            if not (named_apart or options.domain) and any(line.label for line in lines):
                has_class_folders = any(line.label == line.folder for line in lines)
                has_class_folders |= bool(folder_names[file])
                domains = _domains_from_paths(located, has_class_folders) or domains
            names = class_names[file]
            for line, (original, path), domain in zip(lines, located, domains, strict=True):
                label = names.get(line.label, line.label) if line.label else line.placeholder
                found.entries.append(Entry(original, domain, split or "train", label, path))
        return found


def _content_lines(text: str) -> dict[int, str]:
    """Return the lines by their numbers, without empty lines, comments or a header."""
    return {
        number: line
        for number, line in enumerate(map(str.strip, text.splitlines()), 1)
        if line and not line.startswith("#") and line.lower().split() != ["path", "label"]
    }


def _parse_line(written: str) -> Line | None:
    match = _LINE.fullmatch(written) if len(written) <= _MAX_LINE_LENGTH else None
    if not match or re.fullmatch(r"\d+([\s,;]+\d+)+", match[2] or ""):
        return None
    label = label_text(match[2] or "")
    path = tidy_path(match[1])
    return Line(path, None, label) if label and is_placeholder(label) else Line(path, label)


def sniff_list(text: str) -> list[Line]:
    """Return the lines that parse, or none if most do not, as in a README."""
    written = _content_lines(text).values()
    lines = list(filter(None, map(_parse_line, written)))
    return lines if 2 * len(lines) >= len(written) else []


def parse_list(file: FileRef) -> list[Line]:
    lines = []
    for number, written in _content_lines(file.read_text()).items():
        if (line := _parse_line(written)) is None:
            raise InputError(
                f"{file}, line {number}, is not an image's path and at most one label: "
                f"{written[:80]!r}. Mend it, or start it with #."
            )
        lines.append(line)
    if not lines:
        raise InputError(f"{file} is empty. A list has a line `path label` for each image.")
    return lines


def _names_from_folders(lines: list[Line]) -> dict[str, str]:
    """Name each numeric label after its folder, if nearly all of its images lie in that folder."""
    folders: dict[str, Counter[str]] = defaultdict(Counter)
    for line in lines:
        if line.label is not None:
            folders[line.label][clean_name(line.folder)] += 1
    names = {label: counts.most_common(1)[0][0] for label, counts in folders.items()}
    agreeing = sum(folders[label][name] for label, name in names.items())
    fits = (
        all(label.isdecimal() and name for label, name in names.items())
        and len(set(names.values())) == len(names) > 1
        and agreeing >= _MIN_AGREEMENT * sum(counts.total() for counts in folders.values())
    )
    return names if fits else {}


def _shared_names(
    by_list: dict[FileRef, dict[str, str]], lists: Mapping[FileRef, list[Line]]
) -> dict[FileRef, dict[str, str]]:
    """Lists may number classes differently. A list without names takes the others'."""
    named = {file: names for file, names in by_list.items() if names}
    uses = Counter(name_key(name) for names in named.values() for name in names.values())
    # Folders that no two lists share are not classes but something else, such as patients.
    if len(named) > 1 and max(uses.values()) == 1:
        return {file: {} for file in by_list}
    agreed: dict[str, tuple[str, FileRef]] = {}
    numbered = (file for file in lists if any((n.label or "").isdecimal() for n in lists[file]))
    unnamed = [file for file in numbered if file not in named]
    for file, names in named.items():
        for number, name in names.items():
            first, where = agreed.setdefault(number, (name, file))
            if unnamed and name_key(first) != name_key(name):
                raise InputError(
                    f"Label {number} is '{first}' in {where} and '{name}' in {file}, so its "
                    f"meaning in {unnamed[0]} is unknown. Write class names in that list."
                )
    shared = {number: name for number, (name, _) in agreed.items()}
    return {file: names or shared for file, names in by_list.items()}


def _domains_from_paths(
    found: list[tuple[FileRef, str]], has_class_folders: bool
) -> list[str] | None:
    """Take each domain from the first folder in which the paths differ, unless that is a class."""
    folders = [[f for f in path.split("/")[:-1] if f.lower() not in SPLITS] for _, path in found]
    shared = len(posixpath.commonprefix(folders))
    depths = {len(parts) - shared for parts in folders}
    if min(depths) < 1 or max(depths) < (2 if has_class_folders else 1):
        return None
    return [parts[shared] for parts in folders]


READER = ListReader()

"""Reading lists that have a line `path label` per image. A line may lack its label."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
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
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.resolve_paths import locate, tidy_path
from msda_dist.errors import InputError

# A path may hold spaces, so it ends at its suffix.
_LINE = re.compile(
    rf'"?(.+?(?:{"|".join(map(re.escape, sorted(SUFFIXES)))}))"?(?:[\s,;]+"?([^/\\]*?|#?N/A)"?)?',
    re.I,
)
_LONGEST_LINE = 4096
_AGREEMENT = 0.9


class Line(NamedTuple):
    path: str
    label: str | None
    placeholder: str | None = None
    """What stands in the place of a label that is absent, such as -1."""

    @property
    def folder(self) -> str:
        return posixpath.basename(posixpath.dirname(self.path))


def meaningful_lines(text: str) -> dict[int, str]:
    """Return the lines by their numbers, without empty lines, comments or a header."""
    return {
        number: line
        for number, line in enumerate(map(str.strip, text.splitlines()), 1)
        if line and not line.startswith("#") and line.lower().split() != ["path", "label"]
    }


def parse_line(written: str) -> Line | None:
    match = _LINE.fullmatch(written) if len(written) <= _LONGEST_LINE else None
    if not match or re.fullmatch(r"\d+([\s,;]+\d+)+", match[2] or ""):
        return None
    label = label_text(match[2] or "")
    path = tidy_path(match[1])
    return Line(path, None, label) if label and is_placeholder(label) else Line(path, label)


def parse_list(file: FileRef, text: str) -> list[Line]:
    lines = []
    for number, written in meaningful_lines(text).items():
        if (line := parse_line(written)) is None:
            raise InputError(
                f"{file}, line {number}, is not an image's path and at most one label: "
                f"{written[:80]!r}. Mend it, or start it with #."
            )
        lines.append(line)
    if not lines:
        raise InputError(f"{file} is empty. A list has a line `path label` for each image.")
    return lines


def from_lists(lists: Mapping[FileRef, list[Line]], context: ReadContext) -> list[Entry]:
    """A list's name gives its domain and split. If names tell no domains apart, its paths do."""
    own_names = {file: names_of_numbers(lines) for file, lines in lists.items()}
    names = _shared_names(own_names, lists)
    stems = {file: domain_and_split(Path(file.name).stem) for file in lists}
    named_apart = len({domain for domain, _ in stems.values()}) > 1
    entries = []
    for file, lines in lists.items():
        context.use_labels(file)
        found = locate(file, [line.path for line in lines], context)
        domain, split = stems[file]
        domains = [context.domain or domain or Path(str(file)).resolve().parent.name] * len(lines)
        if not (named_apart or context.domain) and any(line.label for line in lines):
            has_class_folders = any(line.label == line.folder for line in lines)
            domains = _domains(found, bool(own_names[file]) or has_class_folders) or domains
        for line, (original, path), each in zip(lines, found, domains, strict=True):
            label = names[file].get(line.label, line.label) if line.label else line.placeholder
            entries.append(Entry(original, each, split or "train", label, path))
    return entries


def names_of_numbers(lines: list[Line]) -> dict[str, str]:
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
        and agreeing >= _AGREEMENT * sum(counts.total() for counts in folders.values())
    )
    return names if fits else {}


def _shared_names(
    own: dict[FileRef, dict[str, str]], lists: Mapping[FileRef, list[Line]]
) -> dict[FileRef, dict[str, str]]:
    """Lists may number classes differently. One with no names of its own takes the others'."""
    named = {file: names for file, names in own.items() if names}
    uses = Counter(name_key(name) for names in named.values() for name in names.values())
    # Folders that no two lists share are not classes but something else, such as patients.
    if len(named) > 1 and max(uses.values()) == 1:
        return {file: {} for file in own}
    agreed: dict[str, tuple[str, FileRef]] = {}
    unnamed = [f for f in own if not own[f] and any((n.label or "").isdecimal() for n in lists[f])]
    for file, names in named.items():
        for number, name in names.items():
            first, where = agreed.setdefault(number, (name, file))
            if unnamed and name_key(first) != name_key(name):
                raise InputError(
                    f"Label {number} is '{first}' in {where} and '{name}' in {file}, so its "
                    f"meaning in {unnamed[0]} is unknown. Write class names in that list."
                )
    return {file: own[file] or {n: name for n, (name, _) in agreed.items()} for file in own}


def _domains(found: list[tuple[FileRef, str]], has_class_folders: bool) -> list[str] | None:
    """Take each domain from the first folder in which the paths differ, unless that is a class."""
    folders = [[f for f in path.split("/")[:-1] if f.lower() not in SPLITS] for _, path in found]
    shared = len(posixpath.commonprefix(folders))
    depths = {len(each) - shared for each in folders}
    if min(depths) < 1 or max(depths) < 1 + has_class_folders:
        return None
    return [each[shared] for each in folders]

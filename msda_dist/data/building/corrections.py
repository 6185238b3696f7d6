"""A table that changes some images' labels as they are built, and leaves the user's files alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msda_dist.data.class_names import CANNOT_TELL, ClassNames
from msda_dist.data.names import name_key
from msda_dist.data.sources.file_refs import disk_file
from msda_dist.data.sources.reader import Entry
from msda_dist.data.sources.resolve_paths import tidy_path
from msda_dist.data.sources.tables import open_tables, unknown_columns
from msda_dist.errors import InputError, unknown
from msda_dist.storage.spreadsheets import unescaped


class Correction(NamedTuple):
    path: str
    """As the shards record it."""
    domain: str
    """Empty for any domain."""
    label: str
    """A class, or `CANNOT_TELL` to leave the image out."""
    where: str = ""
    """The table's line. Without one it was checked before, and its image or class may have gone."""


def read_corrections(path: Path) -> Iterator[Correction]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give --labels a table.")
    for table in open_tables(file := disk_file(path), {}):
        if not table.has_labels:
            raise unknown_columns(file, table.header)
        # A cell that has run on over a line break names no image, and is refused for that.
        for line, row in table.rows(is_name=lambda cell: True):
            cells = (unescaped(row.get(column, "")) for column in ("path", "domain", "label"))
            if (correction := Correction(*cells)).label:
                yield correction._replace(where=f"{path}, line {line}")


def corrected(entries: list[Entry], corrections: Iterable[Correction]) -> list[Entry]:
    """Of two corrections of an image, the later holds. Those of other domains are passed over."""
    here = {"", *(name_key(name) for name in {entry.domain for entry in entries})}
    classes = sorted({entry.class_name for entry in entries if entry.class_name is not None})
    names, by_path = ClassNames([*classes, CANNOT_TELL]), defaultdict(list)
    for number, entry in enumerate(entries):
        by_path[_key(entry.path)].append(number)
    labels: dict[int, int] = {}
    for path, domain, written, where in (c for c in corrections if name_key(c.domain) in here):
        found = [
            n for n in by_path[_key(path)] if name_key(domain) in ("", name_key(entries[n].domain))
        ]
        label, domains = names.find(written), {entries[number].domain for number in found}
        if label is not None and len(domains) == 1:
            labels |= dict.fromkeys(found, label)
        elif where and label is None:
            raise InputError(f"{where}: {unknown('class', written, names.names)}")
        elif where and domains:
            raise InputError(f"{where}: several domains have {path}. Add a column `domain`.")
        elif where:
            raise InputError(
                f"{where}: {path} is none of the images. Write a path such as {entries[0].path}."
            )
    for number, label in labels.items():
        entries[number].class_name = names.names[label]
    return [entry for number, entry in enumerate(entries) if labels.get(number) != len(classes)]


def _key(path: str) -> str:
    return tidy_path(path.strip())

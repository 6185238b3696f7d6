"""From a table's rows to entries: their files, domains, labels and splits."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from msda_dist.data.names import (
    SPLITS,
    clean_name,
    domain_and_split,
    is_placeholder,
    label_text,
    name_key,
)
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.reader import Entry, Found, LabelFile, ReadOptions
from msda_dist.data.sources.resolve_paths import tidy_path
from msda_dist.data.sources.tables import Row, Table
from msda_dist.errors import InputError, unknown


def read_entries(table: Table, options: ReadOptions) -> Found:
    """Return an entry for each row, whose image the caller has yet to find.

    Its `original` is the table, its path is as written, and its domain is "" unless stated.
    """
    rows, file = dict(table.rows()), table.file
    if not rows:
        raise InputError(f"{file} has a header and no rows. Add one row per image.")
    splits, entries = _splits(file, rows), []
    for line, row in rows.items():
        if not options.domain and row.get("domain") == "":
            raise InputError(f"{file}, line {line}, has no domain. Fill it in.")
        domain, written = clean_name(options.domain or row.get("domain", "")), row.get("label", "")
        is_kept = name_key(written) in options.kept_labels
        label = clean_name(written) if is_kept else label_text(written)
        group = name_key(row.get("group", "")) or None
        entries.append(Entry(file, domain, splits[line], label, tidy_path(row["path"]), group))
    notes = [*table.notes(), *_label_notes(file, rows, options.kept_labels)]
    return Found(entries, notes, label_files={file.place: LabelFile()})


def _label_notes(file: FileRef, rows: dict[int, Row], kept: frozenset[str]) -> Iterator[str]:
    labels = {row.get("label", "") for row in rows.values()}
    respelt = (name for name in labels if name_key(name) not in kept)
    if twice := sorted(name for name in respelt if label_text(name) in labels - {name}):
        yield (
            f"The labels '{label_text(twice[0])}', '{twice[0]}' of {file} are read as one "
            "class, as are any like them. To keep one apart, give --keep-label NAME."
        )
    if len(labels) == 1 < len(rows) and any(labels) and not is_placeholder(min(labels)):
        yield f"Every row of {file} has the same label, '{min(labels)}'."


def _splits(file: FileRef, rows: dict[int, Row]) -> dict[int, str]:
    """Return each line's split. A row without one follows its group, or else the file's name."""
    stated, group_splits = {}, {}
    for line, row in rows.items():
        if word := row.get("split"):
            if word.lower() not in SPLITS:
                choices = dict.fromkeys(SPLITS.values())
                raise InputError(f"{file}, line {line}: {unknown('split', word, choices)}")
            stated[line] = SPLITS[word.lower()]
            group_splits[_group(row)] = stated[line]
    group_splits.pop(None, None)
    default = domain_and_split(PurePosixPath(file.name).stem)[1] if not stated else None
    return {
        line: stated.get(line) or group_splits.get(_group(row)) or default or "train"
        for line, row in rows.items()
    }


def _group(row: Row) -> tuple[str, str] | None:
    return (name_key(row.get("domain", "")), name_key(row["group"])) if row.get("group") else None

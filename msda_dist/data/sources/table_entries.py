"""From a table's rows to entries: their files, domains, labels and splits."""

import re
from pathlib import Path, PurePosixPath

from msda_dist.data.names import (
    SPLITS,
    clean_name,
    domain_and_split,
    is_placeholder,
    label_text,
    name_key,
)
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.data.sources.file_refs import FileRef, shard_stem
from msda_dist.data.sources.parquet import Embedded
from msda_dist.data.sources.resolve_paths import locate, tidy_path
from msda_dist.data.sources.tables import Row, Table, open_tables, unknown_columns
from msda_dist.errors import InputError, unknown


def entries_of(table: Table, context: ReadContext) -> list[tuple[Row, Entry]]:
    """An entry has the table for its file, its path as written, and no domain unless stated."""
    rows, file = dict(table.rows(context.notes)), table.file
    if not rows:
        raise InputError(f"{file} has a header and no rows. Add one row per image.")
    splits, found = _splits(file, rows), []
    for line, row in rows.items():
        if not context.domain and row.get("domain") == "":
            raise InputError(f"{file}, line {line}, has no domain. Fill it in.")
        domain, written = clean_name(context.domain or row.get("domain", "")), row.get("label", "")
        label = clean_name(written) if name_key(written) in context.kept else label_text(written)
        group = name_key(row.get("group", "")) or None
        found.append((row, Entry(file, domain, splits[line], label, tidy_path(row["path"]), group)))
    labels = {row.get("label", "") for row in rows.values()}
    respelt = (name for name in labels if name_key(name) not in context.kept)
    if twice := sorted(name for name in respelt if label_text(name) in labels - {name}):
        context.notes.append(
            f"The labels '{label_text(twice[0])}', '{twice[0]}' of {file} are read as one "
            "class, as are any like them. To keep one apart, give --keep-label NAME."
        )
    if len(labels) == 1 < len(rows) and any(labels) and not is_placeholder(min(labels)):
        context.notes.append(f"Every row of {file} has the same label, '{min(labels)}'.")
    context.use_labels(file)
    return found


def from_table(file: FileRef, context: ReadContext) -> list[Entry]:
    """Read a table on the disk that is a SOURCE, or is read in place of a SOURCE's folders."""
    embedded, entries = Embedded(context.scratch), list[Entry]()
    for table in open_tables(file, context.columns, embedded):
        entries += [entry for _, entry in entries_of(table, context)]
        if not table.has_labels and len(table.header) > len(table.positions):
            context.unusable[file.place] = unknown_columns(file, table.header)
    if embedded:
        stem = re.sub(r"-\d+-of-\d+.*", "", Path(file.name).stem)
        name = domain_and_split(shard_stem(Path(str(file)), stem))[0]
        folders = (part for part in Path(str(file)).resolve().parent.parts[::-1] if part != "data")
        domain = clean_name(name or next(folders))
        for entry in entries:
            if entry.path not in embedded:
                raise InputError(f"{file} holds some of its images and only names {entry.path}.")
            entry.original, entry.domain = embedded[entry.path], entry.domain or domain
            entry.path = clean_name(f"{entry.domain}/{Path(file.name).name}/{entry.path}")
        return entries
    found = locate(file, [entry.path for entry in entries], context)
    for entry, (original, path) in zip(entries, found, strict=True):
        label = entry.class_name
        is_labelled = label and (name_key(label) in context.kept or not is_placeholder(label))
        entry.original, entry.path = original, path
        entry.domain = entry.domain or ("source" if is_labelled else "target")
    return entries


def _splits(file: FileRef, rows: dict[int, Row]) -> dict[int, str]:
    """Return each line's split. A row without one follows its group, or else the file's name."""
    stated, of_group = {}, {}
    for line, row in rows.items():
        if word := row.get("split"):
            if word.lower() not in SPLITS:
                choices = dict.fromkeys(SPLITS.values())
                raise InputError(f"{file}, line {line}: {unknown('split', word, choices)}")
            stated[line] = SPLITS[word.lower()]
            of_group[_group(row)] = stated[line]
    of_group.pop(None, None)
    default = domain_and_split(PurePosixPath(file.name).stem)[1] if not stated else None
    return {
        line: stated.get(line) or of_group.get(_group(row)) or default or "train"
        for line, row in rows.items()
    }


def _group(row: Row) -> tuple[str, str] | None:
    return (name_key(row.get("domain", "")), name_key(row["group"])) if row.get("group") else None

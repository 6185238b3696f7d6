"""A table of paths and labels, or a Parquet file that holds its images."""

import re
from pathlib import Path

from msda_dist.data.names import clean_name, domain_and_split, is_placeholder, name_key
from msda_dist.data.sources.file_refs import FileRef, shard_stem
from msda_dist.data.sources.grids import TABLE_SUFFIXES
from msda_dist.data.sources.reader import Entry, Found, LabelFile, ReadOptions, SourceReader
from msda_dist.data.sources.readers.path_list import LIST_SUFFIXES
from msda_dist.data.sources.resolve_paths import locate
from msda_dist.data.sources.table_entries import read_entries
from msda_dist.data.sources.tables import UnknownColumns, open_tables, unknown_columns
from msda_dist.errors import InputError


class TableReader(SourceReader):
    description = f"a table ({', '.join(TABLE_SUFFIXES)})"
    order = 3
    holds_images = False

    def accepts(self, file: FileRef, options: ReadOptions) -> bool:
        """A file with a list's suffix is a table if it has a header that we know."""
        if file.suffix not in LIST_SUFFIXES:
            return file.suffix in TABLE_SUFFIXES
        try:
            return bool(open_tables(file, options.columns))
        except UnknownColumns:
            return False

    def read(self, file: FileRef, options: ReadOptions) -> Found:
        found, tables = Found(), open_tables(file, options.columns, options.scratch)
        for table in tables:
            found.add(read_entries(table, options))
            may_hide_labels = not table.has_labels and len(table.header) > len(table.positions)
            problem = unknown_columns(file, table.header) if may_hide_labels else None
            found.label_files[file.place] = LabelFile(problem=problem)
        if embedded := tables[0].grid.images:
            _take_embedded_images(found.entries, file, embedded)
            return found
        located, notes = locate(file, [entry.path for entry in found.entries], options.images)
        found.notes += notes
        for entry, (original, path) in zip(found.entries, located, strict=True):
            label = entry.class_name
            is_kept = label and name_key(label) in options.kept_labels
            is_labelled = is_kept or (label and not is_placeholder(label))
            entry.original, entry.path = original, path
            entry.domain = entry.domain or ("source" if is_labelled else "target")
        return found


def _take_embedded_images(entries: list[Entry], file: FileRef, images: dict[str, FileRef]) -> None:
    """Without a column for it, the domain is the file's name, or else its folder's."""
    stem = re.sub(r"-\d+-of-\d+.*", "", Path(file.name).stem)
    name, _ = domain_and_split(shard_stem(file.path, stem))
    folders = (part for part in reversed(file.path.resolve().parent.parts) if part != "data")
    domain = clean_name(name or next(folders))
    for entry in entries:
        if entry.path not in images:
            raise InputError(f"{file} holds some of its images and only names {entry.path}.")
        entry.original, entry.domain = images[entry.path], entry.domain or domain
        entry.path = clean_name(f"{entry.domain}/{file.path.name}/{entry.path}")


READER = TableReader()

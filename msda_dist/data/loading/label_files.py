"""Reading a table of labels for images that are already in shards, matched by path or content."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from msda_dist.data.class_names import CANNOT_TELL, ClassNames
from msda_dist.data.images import UnreadableImage, content_hash, to_stored
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.names import (
    clean_name,
    is_placeholder,
    label_text,
    loose_key,
    name_key,
    parse_domain_names,
)
from msda_dist.data.sources.file_refs import disk_file
from msda_dist.data.sources.resolve_paths import id_key, tidy_path
from msda_dist.data.sources.tables import open_tables, unknown_columns
from msda_dist.data.store import Store
from msda_dist.errors import InputError
from msda_dist.storage.spreadsheets import unescaped

CONTENT_ID, LABELLED_AT = "content_id", "labelled_at"
"""Columns of the tables that `msda adapt` writes."""


def content_id(content: int) -> str:
    """An image's content hash, as text that no spreadsheet takes for a number."""
    return f"img-{int(content):016x}"


class StoredImages:
    """A subset's images, by row."""

    def __init__(self, store: Store, subset: Subset) -> None:
        self.store, self.subset = store, subset
        self._index = store.rows(subset)
        self.contents: np.ndarray = self._index["content"]
        """A hash of each image's pixels."""
        self.domains = parse_domain_names(subset.domain, store.manifest.domains, "data.target")

    @cached_property
    def paths(self) -> list[str]:
        """Each image's original path, as the build recorded it."""
        return [each["path"] for each in self.store.metadata(self.subset)]

    @cached_property
    def rows_by_id(self) -> dict[str, int]:
        """The first row that has each content id."""
        contents, rows = np.unique(self.contents, return_index=True)
        return dict(zip(map(content_id, contents), rows.tolist(), strict=True))

    def id_of(self, row: int) -> str:
        return content_id(self.contents[row])

    def files(self, rows: Sequence[int]) -> list[bytes]:
        return self._reader.stored(self.subset.at(rows))[0]

    def with_path(self, written: str) -> list[int]:
        """Return the rows whose path is a suffix of `written`, or has `written` as a suffix."""
        if exact := self._by_path.get(written.strip()):
            return exact
        wanted = _parts(written)
        alike = self._by_name.get(id_key(wanted[-1]), [])
        named = [row for row in alike if _parts(self.paths[row])[-1] == wanted[-1]]
        if not named and "." in wanted[-1] and id_key(wanted[-1]) != wanted[-1]:
            return []

        def fits(row: int) -> bool:
            folders = _parts(self.paths[row])[:-1]
            return all(a == b for a, b in zip(folders[::-1], wanted[-2::-1], strict=False))

        return list(filter(fits, named or alike))

    def with_content(self, file: Path) -> list[int]:
        """The rows that show this file, which may be the original or the shard's copy."""
        manifest = self.store.manifest
        with suppress(UnreadableImage):
            content = disk_file(file).read()
            alike = np.flatnonzero(self._index["size"] == len(content)).tolist()
            candidates = zip(alike, self.files(alike), strict=True)
            if same := [row for row, stored in candidates if stored == content]:
                return same
            rules = {manifest.domains[name].pixels for name in self.domains}
            pixels = (to_stored(content, manifest.stored_size, rule).pixels for rule in rules)
            hashes = np.array(list(map(content_hash, pixels)), self.contents.dtype)
            return np.flatnonzero(np.isin(self.contents, hashes)).tolist()
        return []

    @cached_property
    def _reader(self) -> ShardReader:
        return ShardReader(self.store, (8, 8), "squash")

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[path.strip()].append(row)
        return rows

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[id_key(path.rpartition("/")[2])].append(row)
        return rows


@dataclass(frozen=True)
class LabelRow:
    """A row of a table, as it is written. An empty cell is ""."""

    where: str
    path: str
    label: str
    original: str
    content_id: str
    labelled_at: str | None
    """None if the table has no such column, which only the labelling page writes."""
    domain: str = ""


def read_labels(path: Path, images: StoredImages, classes: Sequence[str]) -> dict[int, int]:
    """Each labelled image's class, by its row. Paths may start at the table's folder."""
    labels: dict[int, int] = {}
    by_content: dict[int, int] = {}
    names = ClassNames([*classes, CANNOT_TELL])
    for row in read_rows(path, images, names):
        label = names.label_of(row.label, row.where) if row.label else None
        if label is None or label == len(classes):
            continue
        found = find_image(row, images, [path.parent])
        if by_content.setdefault(int(images.contents[found]), label) != label:
            raise InputError(f"{row.where}: the image {row.path} has two labels. Keep one.")
        labels[found] = label
    return labels


def read_guesses(path: Path, images: StoredImages, classes: Sequence[str]) -> dict[int, int]:
    """A model's class for each row, by path alone. Copies of an image may differ in it."""
    guesses: dict[int, int] = {}
    names = ClassNames(classes)
    for row in read_rows(path, images, names):
        if row.label:
            label = names.label_of(row.label, row.where)
            if not (rows := images.with_path(row.path)):
                raise _not_one_image(row, images, rows)
            guesses |= dict.fromkeys(rows, label)
    return guesses


def read_rows(
    path: Path, images: StoredImages, names: ClassNames, old_paths: Collection[str] = ()
) -> Iterator[LabelRow]:
    """Yield a table's rows. A cell may hold a line break if a class's or an image's name does.

    `old_paths` are those that images had before they were renamed.
    """

    def is_name(cell: str) -> bool:
        name = unescaped(cell)
        return names.has(name) or name in old_paths or bool(images.with_path(name))

    file = disk_file(path)
    for table in open_tables(file, {}):
        if not table.has_labels:
            raise unknown_columns(file, table.header)
        columns = list(map(loose_key, table.header))
        rows = zip(table.rows("original", is_name), table.cells(), strict=True)
        for (line, known), (_, cells) in rows:
            row = {name: unescaped(cell) for name, cell in known.items()}
            others = dict(zip(columns, cells, strict=False))
            yield LabelRow(
                f"{path}, line {line}",
                row["path"],
                _label_in(row["label"], names),
                row.get("original", ""),
                others.get(loose_key(CONTENT_ID), "").lower(),
                others.get(loose_key(LABELLED_AT)),
                row.get("domain", ""),
            )


def find_image(row: LabelRow, images: StoredImages, starts: Sequence[Path]) -> int:
    """The image's row: by its content id, else by the file at one of `starts`, else by its path."""
    if row.content_id:
        if row.content_id not in images.rows_by_id:
            raise other_site_error(row, images)
        return images.rows_by_id[row.content_id]
    files = (start / tidy_path(row.path) for start in starts)
    shown = next(filter(None, map(images.with_content, files)), [])
    by_path = images.with_path(row.path)
    rows = [match for match in by_path if match in shown] or shown or by_path
    if row.original:
        named = images.with_path(row.original)
        if rows and named and not set(images.contents[rows]) & set(images.contents[named]):
            raise mismatched_row_error(row, images.paths[rows[0]])
        if rows and not named and not shown:
            raise InputError(f"{row.where}: its `original`, {row.original}, is not in the target.")
        rows = [match for match in named if match in rows or not rows] or rows
    if len(set(images.contents[rows])) != 1:
        raise _not_one_image(row, images, rows)
    return rows[0]


def other_site_error(row: LabelRow, images: StoredImages) -> InputError:
    return InputError(
        f"{row.where}: {row.original or row.path} is not an image of '{images.subset.domain}', so "
        "this looks like another site's table. Give this site's, or delete the rows of images "
        "that it does not have."
    )


def mismatched_row_error(row: LabelRow, shown: str) -> InputError:
    return InputError(
        f"{row.where}: {row.path} is {shown}, and its `original` names {row.original}. Is this "
        "another site's table, or was one column sorted without the others? Mend the row."
    )


def _not_one_image(row: LabelRow, images: StoredImages, rows: Sequence[int]) -> InputError:
    problem = "could be several images" if rows else "is not an image"
    return InputError(
        f"{row.where}: {row.path} {problem} of '{images.subset.domain}'. Write a path such as "
        f"{images.paths[rows[0] if rows else 0]}, or that of a copy of the image."
    )


def _label_in(cell: str, names: ClassNames) -> str:
    """Tools write NA or the like for no label, but a class may have such a name."""
    if names.has(cell):
        return cell
    text = label_text(cell) or ""
    return text if names.has(text) or not is_placeholder(text) else ""


def _parts(path: str) -> list[str]:
    return name_key(clean_name(tidy_path(path))).split("/")

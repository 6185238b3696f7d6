"""Reading a table of labels for images that are already in shards, matched by path or content."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.building.readers.resolve_paths import id_key, tidy_path
from msda_dist.data.building.readers.tables import open_tables, unknown_columns
from msda_dist.data.images import UnreadableImage, content_hash, to_stored
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.subsets import Subset
from msda_dist.data.names import (
    clean_name,
    domains_named,
    is_placeholder,
    label_text,
    loose_key,
    name_key,
)
from msda_dist.data.store import Store
from msda_dist.errors import InputError, unknown
from msda_dist.storage.spreadsheets import as_text


class StoredImages:
    """A subset's images, by row."""

    def __init__(self, store: Store, subset: Subset) -> None:
        self.store, self.subset = store, subset
        self._index = store.rows(subset)
        self.contents: np.ndarray = self._index["content"]
        """A hash of each one's pixels."""
        self.domains = domains_named(subset.domain, store.manifest.domains, "data.target")

    @cached_property
    def paths(self) -> list[str]:
        """Each image's original path, as the build recorded it."""
        found = []
        for segment in self.subset.segments:
            with self.store.open(segment.shard) as file:
                file.seek(0)
                with tarfile.open(fileobj=file) as archive:
                    about = [archive.extractfile(m) for m in archive if m.name.endswith(".json")]
                    paths = [json.load(each)["path"] for each in about if each]
            found += [paths[row] for row in segment.rows]
        return found

    def files(self, rows: Sequence[int]) -> list[bytes]:
        samples = [sample for row in rows for sample in self.subset.between(row, row + 1)]
        return self._reader.stored(samples)[0]

    def with_path(self, written: str) -> list[int]:
        """The rows whose paths end as this one does, or that this one ends as."""
        wanted = _parts(written)
        alike = self._by_name.get(id_key(wanted[-1]), [])
        named = [row for row in alike if _parts(self.paths[row])[-1] == wanted[-1]]
        if not named and "." in wanted[-1] and id_key(wanted[-1]) != wanted[-1]:
            return []

        def fits(row: int) -> bool:
            own = _parts(self.paths[row])[:-1]
            return all(a == b for a, b in zip(own[::-1], wanted[-2::-1], strict=False))

        return list(filter(fits, named or alike))

    def with_content(self, file: Path) -> list[int]:
        """The rows that show this file, which may be the original or the shard's own copy."""
        manifest = self.store.manifest
        with suppress(UnreadableImage):
            content = DiskFile(file.parent, file.name).read()
            alike = np.flatnonzero(self._index["size"] == len(content)).tolist()
            if same := [
                r for r, own in zip(alike, self.files(alike), strict=True) if own == content
            ]:
                return same
            rules = {manifest.domains[name].pixels for name in self.domains}
            stored = (to_stored(content, manifest.stored_size, rule).pixels for rule in rules)
            hashes = np.array(list(map(content_hash, stored)), self.contents.dtype)
            return np.flatnonzero(np.isin(self.contents, hashes)).tolist()
        return []

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.store, (8, 8), "squash")

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self.paths):
            rows[id_key(path.rpartition("/")[2])].append(row)
        return rows


def read_labels(
    path: Path,
    images: StoredImages,
    classes: Sequence[str],
    starts: Sequence[Path] = (),
    absent: Callable[[str], bool] = lambda written: False,
    by_content: bool = True,
) -> dict[int, int]:
    """Each labelled image's class, by its row. Paths start at the table's folder, or at `starts`.

    A row whose image is not there is an error, unless `absent` says that it may be.
    """
    labels: dict[int, int] = {}
    first: dict[int, int] = {}
    for where, row, written in _labelled_rows(path, classes):
        if (label := _class_of(written, classes)) is None:
            raise InputError(f"{where}: {unknown('class', written, classes)}")
        files = (start / tidy_path(row["path"]) for start in (path.parent, *starts) if by_content)
        shown = next(filter(None, map(images.with_content, files)), [])
        by_path = images.with_path(row["path"])
        if not shown and absent(row["path"]):
            continue
        rows = [each for each in by_path if each in shown] or shown or by_path
        if original := row.get("original"):
            named = images.with_path(original)
            if rows and named and not set(images.contents[rows]) & set(images.contents[named]):
                raise InputError(
                    f"{where}: {row['path']} is {images.paths[rows[0]]}, and its `original` names "
                    f"{original}. Was one column sorted without the others? Mend the row."
                )
            if rows and not named and not shown:
                raise InputError(f"{where}: its `original`, {original}, is not in the target.")
            rows = [each for each in named if each in rows or not rows] or rows
        if len(set(images.contents[rows])) != 1:
            problem = "could be several images" if rows else "is not an image"
            raise InputError(
                f"{where}: {row['path']} {problem} of '{images.subset.domain}'. Write a path such "
                f"as {images.paths[rows[0] if rows else 0]}, or that of a copy of the image."
            )
        if first.setdefault(int(images.contents[rows[0]]), label) != label and by_content:
            raise InputError(f"{where}: the image {row['path']} has two labels. Keep one.")
        labels[rows[0]] = label
    return labels


def _labelled_rows(path: Path, classes: Sequence[str]) -> Iterator[tuple[str, dict[str, str], str]]:
    names = set(map(name_key, classes))
    for table in open_tables(file := DiskFile(path.parent, path.name), {}):
        if not table.has_labels:
            raise unknown_columns(file, table.header)
        for line, row in table.rows([], also="original"):
            row = {column: _unescaped(cell) for column, cell in row.items()}
            written = row["label"] if name_key(row["label"]) in names else label_text(row["label"])
            if written and (name_key(written) in names or not is_placeholder(written)):
                yield f"{path}, line {line}", row, written


def _unescaped(cell: str) -> str:
    """Undo the mark with which our own tables keep a name as text in a spreadsheet."""
    return cell[1:] if cell[:1] == "'" and as_text(cell[1:]) == cell else cell


def _class_of(written: str, names: Sequence[str]) -> int | None:
    """Match ever more loosely until one class fits. A spreadsheet takes the zeros off 007."""
    for key in (name_key, loose_key, lambda name: loose_key(name).lstrip("0") or name):
        matches = [n for n, name in enumerate(names) if key(name) and key(name) == key(written)]
        if len(matches) == 1 or (matches and key is name_key):
            return matches[0]
    return None


def _parts(path: str) -> list[str]:
    return name_key(clean_name(tidy_path(path))).split("/")

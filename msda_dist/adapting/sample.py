"""The target images that the user is asked to label: drawing them, and listing them in a table."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from msda_dist.adapting.folder import SAMPLE, SAMPLE_IMAGES, SAMPLE_RECORD
from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.building.readers.resolve_paths import tidy_path
from msda_dist.data.building.readers.tables import open_tables
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.label_files import StoredImages
from msda_dist.data.names import loose_key
from msda_dist.randomness import permutation
from msda_dist.runs.folder import RunFolder
from msda_dist.storage.files import write_bytes
from msda_dist.storage.spreadsheets import as_text

_LEAST_IMAGES, _PER_CLASS = 100, 4
_HEADER = "path", "label", "original"


def strata_of(predictions: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """Group by the chosen model's class and by whether another agrees, since disputes decide."""
    return 2 * predictions + (predictions != rival)


def draw(strata: np.ndarray, count: int) -> list[int]:
    """Draw rows, equally many from each stratum while it has any, and shuffle."""
    order = permutation(len(strata), "sample")
    turns = np.empty(len(order), int)
    for stratum in np.unique(strata):
        members = strata[order] == stratum
        turns[members] = np.arange(members.sum())
    taken = np.argsort(turns, kind="stable")[:count]
    return order[taken][permutation(len(taken), "sample's order")].tolist()


def size_for(classes: int) -> int:
    return max(_LEAST_IMAGES, _PER_CLASS * classes)


@dataclass
class Sample:
    """It is stored by the images' pixels, so it outlasts a change of the shards."""

    out: RunFolder
    images: StoredImages
    strata: np.ndarray
    """Each target image's. One that came after the last draw has -1."""
    listed: list[dict] = field(default_factory=list)
    """Each image's `path` in the table, its `content`, and whether it was drawn `at_random`."""

    @classmethod
    def stored(cls, out: RunFolder, images: StoredImages) -> "Sample":
        record = out.read(SAMPLE_RECORD) or {"contents": [], "strata": [], "listed": []}
        if "contents" not in record:
            record = _by_content(record, out, images)
        strata = dict(zip(record["contents"], record["strata"], strict=True))
        own = np.array([strata.get(content, -1) for content in images.contents.tolist()])
        return cls(out, images, own, record["listed"])

    @property
    def rows(self) -> dict[str, int]:
        """The target's row of each listed image that is still there, by its path."""
        contents = [each["content"] for each in self.listed]
        found = np.flatnonzero(np.isin(self.images.contents, np.array(contents, np.uint64)))[::-1]
        first = dict(zip(self.images.contents[found].tolist(), found.tolist(), strict=True))
        return {e["path"]: first[e["content"]] for e in self.listed if e["content"] in first}

    @property
    def measuring(self) -> list[int]:
        rows = self.rows
        return [rows[e["path"]] for e in self.listed if e["at_random"] and e["path"] in rows]

    def is_gone(self, path: str) -> bool:
        """Whether a path is that of a listed image which has left the target."""
        path = tidy_path(path)
        return any(each["path"] == path for each in self.listed) and path not in self.rows

    def draw_from_new_images(self, strata: np.ndarray, unseen: np.ndarray, classes: int) -> None:
        """At first all are new. Later ones get strata of their own, and their share of draws."""
        if not (is_new := self.strata < 0).any():
            return
        self.strata[is_new] = strata[is_new] + self.strata.max() + 1
        first = np.unique(self.images.contents, return_index=True)[1]
        rows = np.intersect1d(first, np.flatnonzero(is_new & unseen))
        count = math.ceil(size_for(classes) * len(rows) / (unseen[first].sum() or 1))
        self.add(rows[draw(self.strata[rows], count)].tolist(), at_random=True)

    def add(self, rows: Sequence[int], at_random: bool) -> None:
        listed = {each["content"]: each for each in self.listed}
        for row, file in zip(rows, self.images.files(rows), strict=True):
            if (content := int(self.images.contents[row])) in listed:
                listed[content]["at_random"] |= at_random
                continue
            path = f"{SAMPLE_IMAGES}/{len(self.listed) + 1:03d}.{'jpg' if is_jpeg(file) else 'png'}"
            self.listed.append({"path": path, "content": content, "at_random": at_random})

    def save(self) -> None:
        """No prediction is written beside an image, because it would sway the label."""
        rows = self.rows
        (self.out / SAMPLE_IMAGES).mkdir(exist_ok=True)
        for path, row in rows.items():
            if not (self.out / path).exists():
                write_bytes(self.out / path, self.images.files([row])[0])
        before = len((self.out.read(SAMPLE_RECORD) or {}).get("listed", ()))
        arrays = {"contents": self.images.contents.tolist(), "strata": self.strata.tolist()}
        self._extend_table(rows, {each["path"] for each in self.listed[before:]})
        self.out.write(SAMPLE_RECORD, arrays | {"listed": self.listed})

    def _extend_table(self, rows: dict[str, int], new: set[str]) -> None:
        """The table is the user's, so it only ever gains rows, in the form that it has."""
        path, text = self.out / SAMPLE, io.StringIO()
        if path.exists():
            (table,) = open_tables(DiskFile(path.parent, path.name), {})
            there = {tidy_path(row["path"]) for _, row in table.rows([])}
            rows = {name: row for name, row in rows.items() if name in new - there}
            columns = [loose_key(name) for name in table.header]
            columns[table.positions["path"]] = "path"
            old, writer = path.read_bytes(), csv.writer(text, delimiter=table.grid.delimiter)
            text.write("" if old.endswith((b"\n", b"\r")) else "\r\n")
        else:
            old, columns = b"\xef\xbb\xbf", list(_HEADER)
            (writer := csv.writer(text)).writerow(columns)
        for name, row in rows.items():
            cells = {"path": name, "original": as_text(self.images.paths[row])}
            writer.writerow([cells.get(column, "") for column in columns])
        if rows:
            write_bytes(path, old + text.getvalue().encode(errors="backslashreplace"))


def _by_content(record: dict, out: RunFolder, images: StoredImages) -> dict:
    """The first release stored rows. They still hold if the files show those rows' images."""
    listed, holds = [], len(record["strata"]) == len(images.contents)
    for number, row in enumerate(record["rows"], 1):
        files = sorted((out / SAMPLE_IMAGES).glob(f"{number:03d}.*"))
        shown = images.with_content(files[0]) if files else []
        holds = holds and row in shown
        path = f"{SAMPLE_IMAGES}/{files[0].name if files else number}"
        listed.append({"path": path, "content": int(images.contents[shown[0]]) if shown else 0})
    return {
        "contents": images.contents.tolist() if holds else [],
        "strata": record["strata"] if holds else [],
        "listed": [each | {"at_random": holds} for each in listed],
    }

"""The target images that the user is asked to label: drawing them, and listing them in a table."""

import csv
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from msda_dist.adapt.folder import SAMPLE, SAMPLE_IMAGES, SAMPLE_RECORD
from msda_dist.data.loading.decoding import is_jpeg
from msda_dist.data.loading.label_files import CONTENT_ID, StoredImages, content_id
from msda_dist.data.names import loose_key
from msda_dist.data.sources.file_refs import DiskFile
from msda_dist.data.sources.resolve_paths import tidy_path
from msda_dist.data.sources.tables import open_tables
from msda_dist.errors import InputError
from msda_dist.features.grouping import rows_by
from msda_dist.randomness import key, permutation
from msda_dist.runs.folder import RunFolder
from msda_dist.storage.files import write_bytes
from msda_dist.storage.spreadsheets import as_text
from msda_dist.storage.upgrades.adapt import sample_record

_MIN_IMAGES, _PER_CLASS = 100, 4
_HEADER = "path", "label", "original", CONTENT_ID


class Listed(BaseModel):
    """An image of the sample."""

    path: str = Field(pattern=rf"^{SAMPLE_IMAGES}/\w[\w.-]*$")
    """Its copy in the folder. The pattern keeps another person's record from naming any file."""
    content: int = Field(ge=0, lt=2**64)
    at_random: bool
    """Only those that were drawn at random measure the model."""
    original: str = ""
    """Its path in the target when it was listed."""
    round: int = 0
    """Images that were listed together share it, and later ones have a higher one."""

    @property
    def id(self) -> str:
        return content_id(self.content)


def strata_of(predictions: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """Group by the chosen model's class and by whether another agrees, since disputes decide."""
    return 2 * predictions + (predictions != rival)


def draw(strata: np.ndarray, count: int, groups: np.ndarray | None = None) -> list[int]:
    """Draw rows, equally many from each stratum while it has any, and shuffle.

    A stratum's rows are spread over its groups, in proportion to their sizes.
    """
    order = permutation(len(strata), "sample")
    by_stratum = np.argsort(strata[order], kind="stable")
    ordered, turns = strata[order][by_stratum], np.empty(len(order), int)
    turns[by_stratum] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    taken = order[np.argsort(turns, kind="stable")[:count]]
    if groups is not None and len(np.unique(groups)) < len(groups):
        counts = np.bincount(strata[taken], minlength=strata.max() + 1)
        taken = _spread(order, strata, counts, groups)
    return taken[permutation(len(taken), "sample's order")].tolist()


def _spread(
    order: np.ndarray, strata: np.ndarray, counts: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Systematic sampling: line a stratum's rows up by group, and take them at equal steps.

    Every row of a stratum keeps the same chance, so the sample's weights need not know of groups.
    """
    names, numbers = np.unique(groups, return_inverse=True)
    places = permutation(len(names), "sample's groups")[numbers]
    lined_up, taken = order[np.argsort(places[order], kind="stable")], []
    for rows in (lined_up[each] for each in rows_by(strata[lined_up])):
        stratum = int(strata[rows[0]])
        if count := counts[stratum]:
            start = key("sample's start", stratum, len(rows)) % len(rows)
            taken.append(rows[(start + np.arange(count) * len(rows)) // count])
    return np.concatenate(taken)


def size_for(classes: int) -> int:
    return max(_MIN_IMAGES, _PER_CLASS * classes)


@dataclass
class Sample:
    """The sample is stored by the images' pixels, so it outlasts a change of the shards."""

    out: RunFolder
    images: StoredImages
    strata: np.ndarray
    """Each target image's stratum, or -1 if the image came after the last draw."""
    listed: list[Listed] = field(default_factory=list)
    next_round: int = 0
    """The `round` of any images that are added now."""
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None
    """As the target has them. By default there are no groups, and only exact copies."""

    @classmethod
    def stored(cls, out: RunFolder, images: StoredImages) -> "Sample":
        record = out.read(SAMPLE_RECORD) or {"contents": [], "strata": [], "listed": []}
        try:
            contents = images.contents.tolist()
            record = sample_record(record, out / SAMPLE_IMAGES, contents, images.with_content)
            known = dict(zip(record["contents"], record["strata"], strict=True))
            strata = np.array([known.get(content, -1) for content in contents], int)
            listed = [Listed.model_validate(each) for each in record["listed"]]
        except (ValidationError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{out / SAMPLE_RECORD} is damaged, or names a file outside {SAMPLE_IMAGES}/. "
                "Restore it, or delete it to draw the sample again."
            ) from None
        for each in listed:
            if not each.original and each.id in images.rows_by_id:
                each.original = images.paths[images.rows_by_id[each.id]]
        return cls(out, images, strata, listed, 1 + max((e.round for e in listed), default=-1))

    @property
    def present(self) -> list[tuple[Listed, int]]:
        """Each listed image that is still in the target, with its row there."""
        rows = self.images.rows_by_id
        return [(each, rows[each.id]) for each in self.listed if each.id in rows]

    @property
    def measuring(self) -> list[int]:
        return [row for each, row in self.present if each.at_random]

    def draw_from_new_images(self, strata: np.ndarray, unseen: np.ndarray, classes: int) -> None:
        """At first all images are new. Later ones get strata of their own, and their share."""
        is_new = self.strata < 0
        if not is_new.any():
            return
        self.strata[is_new] = strata[is_new] + self.strata.max() + 1
        rows = self._one_of_each_copy(is_new & unseen)
        count = size_for(classes) * len(rows) / (len(self._one_of_each_copy(unseen)) or 1)
        self._draw(rows, math.ceil(count))

    def draw_more(self, unseen: np.ndarray, classes: int) -> int:
        """Draw as many again as at first, and return how many there were left to draw."""
        is_drawn = np.isin(self._copies, self._copies[self.measuring])
        return self._draw(self._one_of_each_copy(unseen & ~is_drawn), size_for(classes))

    @property
    def _copies(self) -> np.ndarray:
        return self.images.contents if self.copies is None else self.copies

    def _one_of_each_copy(self, flags: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(flags)
        return np.sort(rows[np.unique(self._copies[rows], return_index=True)[1]])

    def _draw(self, rows: np.ndarray, count: int) -> int:
        groups = None if self.groups is None else self.groups[rows]
        drawn = rows[draw(self.strata[rows], count, groups)].tolist()
        self.add(drawn, at_random=True)
        return len(drawn)

    def add(self, rows: Sequence[int], at_random: bool) -> None:
        """A copy's name has part of its content id, so no two sites' tables name the same file."""
        listed = {each.content: each for each in self.listed}
        for row, file in zip(rows, self.images.files(rows), strict=True):
            if (content := int(self.images.contents[row])) in listed:
                listed[content].at_random |= at_random
                continue
            name = f"{len(self.listed) + 1:03d}-{content_id(content)[-8:]}"
            self.listed.append(
                Listed(
                    path=f"{SAMPLE_IMAGES}/{name}.{'jpg' if is_jpeg(file) else 'png'}",
                    content=content,
                    at_random=at_random,
                    original=self.images.paths[row],
                    round=self.next_round,
                )
            )

    def save(self) -> None:
        """No prediction is written beside an image, because it would sway the label."""
        (self.out / SAMPLE_IMAGES).mkdir(exist_ok=True)
        for each, row in self.present:
            if not (self.out / each.path).exists():
                write_bytes(self.out / each.path, self.images.files([row])[0])
        self._extend_table()
        arrays = {"contents": self.images.contents.tolist(), "strata": self.strata.tolist()}
        self.out.write(SAMPLE_RECORD, arrays | {"listed": [e.model_dump() for e in self.listed]})

    def _extend_table(self) -> None:
        """The table is the user's, so it only ever gains rows, in the form that it has."""
        path, text, lacking = self.out / SAMPLE, io.StringIO(), [e for e, _ in self.present]
        if path.exists():
            (table,) = open_tables(DiskFile(path.parent, path.name), {})
            there = {tidy_path(cells[table.positions["path"]]) for _, cells in table.cells()}
            lacking = [e for e in lacking if e.round == self.next_round and e.path not in there]
            columns = [loose_key(name) for name in table.header]
            columns[table.positions["path"]] = "path"
            old, writer = path.read_bytes(), csv.writer(text, delimiter=table.grid.delimiter)
            text.write("" if old.endswith((b"\n", b"\r")) else "\r\n")
        else:
            old, columns = b"\xef\xbb\xbf", list(map(loose_key, _HEADER))
            (writer := csv.writer(text)).writerow(_HEADER)
        for each in lacking:
            cells = {"path": each.path, "original": as_text(each.original)}
            cells[loose_key(CONTENT_ID)] = each.id
            writer.writerow([cells.get(column, "") for column in columns])
        if lacking:
            write_bytes(path, old + text.getvalue().encode(errors="backslashreplace"))

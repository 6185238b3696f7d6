"""Finding the image and the class that each row of a user's table names."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msda_dist.adapt.label_log import Entry
from msda_dist.adapt.sample import Listed, Sample
from msda_dist.data.class_names import CANNOT_TELL, ClassNames
from msda_dist.data.loading.label_files import (
    LabelRow,
    find_image,
    mismatched_row_error,
    other_site_error,
    read_rows,
)
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.data.names import name_key
from msda_dist.data.sources.resolve_paths import tidy_path
from msda_dist.errors import InputError
from msda_dist.storage.files import is_file


def label_names(classes: Sequence[str]) -> ClassNames:
    """A class that is itself called `other` or `cannot tell` comes first, and so wins."""
    return ClassNames([*classes, OTHER, CANNOT_TELL])


def written_name(row: LabelRow) -> str:
    """All the cells that name the row's image."""
    return "|".join([row.path, row.original, row.content_id]).rstrip("|")


class TableReader:
    def __init__(
        self, sample: Sample, classes: Sequence[str], source: Path, known: Collection[str]
    ) -> None:
        """`source` holds the images. `known` has the ids of images that were labelled before."""
        self._images, self._out, self._source = sample.images, sample.out.path, source
        self._names = label_names(classes)
        self._listed = {each.path: each for each in sample.listed}
        self._known = {*known, *(each.id for each in sample.listed)}

    def rows(self, table: Path) -> list[LabelRow]:
        """Those of the sources are left out, since the build has read them."""
        sources = self._images.store.manifest.domains.keys() - set(self._images.domains)
        return [
            row
            for row in self.all_rows(table)
            if name_key(row.domain) not in map(name_key, sources)
        ]

    def all_rows(self, table: Path) -> list[LabelRow]:
        old_paths = {each.original for each in self._listed.values()}
        return list(read_rows(table, self._images, self._names, old_paths))

    def repeats(self, row: LabelRow, entry: Entry | None) -> bool:
        """Whether the row still says what it said when it was read as `entry`."""
        label = self._names.find(row.label)
        name = row.label if label is None else self._names.names[label]
        return entry is not None and name_key(name) == name_key(entry.label or "")

    def entries(
        self, table: Path, rows: Sequence[LabelRow], earlier: Mapping[str, Entry]
    ) -> dict[str, Entry]:
        """Each image that the table labels, or that the page cleared, by its content id.

        `earlier` has the table's entries when it was last read, by their written names. A row that
        is unchanged keeps its image and class, whatever has been renamed since.
        """
        entries: dict[str, Entry] = {}
        for row in rows:
            written, time = written_name(row), _time_of(row)
            if not (row.label or time):
                continue
            if self.repeats(row, before := earlier.get(written)) and before:
                image, label = before.content_id, before.label
            else:
                label = self._class_of(row) if row.label else None
                image = self._image_of(row, table, before)
            other = entries[image].label if image in entries else None
            if label and other and label != other:
                raise InputError(f"{row.where}: the image {row.path} has two labels. Keep one.")
            if not other:
                entries[image] = Entry(written=written, content_id=image, label=label, time=time)
        return entries

    def left_empty(self, rows: Sequence[LabelRow], earlier: Mapping[str, Entry]) -> set[str]:
        """The images of the rows without a label. Such a row is no error if it names none.

        The page gives a time to each label that it clears, so its other empty rows say nothing.
        """
        images = set()
        for row in rows:
            if row.label or row.labelled_at is not None:
                continue
            if before := earlier.get(written_name(row)):
                images.add(before.content_id)
            elif row.content_id:
                images.add(row.content_id)
            elif listed := self._listed.get(tidy_path(row.path)):
                with suppress(InputError):
                    images.add(self._checked(listed, row))
            elif len(found := set(map(self._images.id_of, self._images.with_path(row.path)))) == 1:
                images |= found
        return images

    def _class_of(self, row: LabelRow) -> str:
        try:
            return self._names.names[self._names.label_of(row.label, row.where)]
        except InputError as error:
            flag = shlex.quote(f"--new-class={row.label}")
            raise InputError(f"{error} If it is a class that no source has, add {flag}") from None

    def _image_of(self, row: LabelRow, table: Path, before: Entry | None) -> str:
        if listed := self._listed.get(tidy_path(row.path)):
            if not (row.content_id or _has_id(listed)):
                self._check_numbered_copy(listed, row, table)
            return self._checked(listed, row)
        if row.content_id in self._known:
            return row.content_id
        if before and not self._images.with_path(row.path):
            return before.content_id
        if not row.content_id:
            self._check_file_beside(row, table)
        in_domains = (self._source / name for name in self._images.domains)
        starts = table.parent, self._out, self._source, *in_domains, Path()
        return self._images.id_of(find_image(row, self._images, starts))

    def _checked(self, listed: Listed, row: LabelRow) -> str:
        """The listed image's id, unless the row's other cells name another image."""
        if row.content_id and row.content_id != listed.id:
            if row.content_id in self._known:
                raise mismatched_row_error(row, listed.original)
            raise other_site_error(row, self._images)
        if row.original and tidy_path(row.original) != tidy_path(listed.original.strip()):
            named = set(map(self._images.id_of, self._images.with_path(row.original)))
            is_another = any(each.original == row.original for each in self._listed.values())
            if listed.id not in named and (named or is_another):
                raise mismatched_row_error(row, listed.original)
        return listed.id

    def _check_numbered_copy(self, listed: Listed, row: LabelRow, table: Path) -> None:
        """A copy's name without a content id, such as `sample/001.png`, may be any site's."""
        if table.parent.resolve() != self._out.resolve():
            if not (row.original or is_file(table.parent / listed.path)):
                raise InputError(
                    f"{row.where}: every site has a {row.path}, and nothing says whose this is. "
                    f"Keep the column `original`, or move the table into {self._out}."
                )
            self._check_file_beside(row, table)
        if row.original and listed.original and not self._images.with_path(row.original):
            # The image may have been renamed since, but the site's folder has kept its name.
            written, now = (
                tidy_path(p).rpartition("/")[0] for p in (row.original, listed.original)
            )
            if written.partition("/")[0] != now.partition("/")[0]:
                raise other_site_error(row, self._images)

    def _check_file_beside(self, row: LabelRow, table: Path) -> None:
        """A table that lies among another site's images is about those, whatever their names."""
        file = table.parent / tidy_path(row.path)
        if not is_file(file) or self._images.with_content(file):
            return
        same_path = (self._source / self._images.paths[n] for n in self._images.with_path(row.path))
        if file.resolve() not in map(Path.resolve, same_path):
            raise other_site_error(row, self._images)


def _has_id(listed: Listed) -> bool:
    return "-" in listed.path


def _time_of(row: LabelRow) -> datetime | None:
    """A time that a spreadsheet has rewritten counts as none, as if the label had been typed."""
    with suppress(ValueError):
        if (time := datetime.fromisoformat(row.labelled_at or "")).tzinfo:
            return time
    return None

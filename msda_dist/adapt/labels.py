"""A round's labels: what is new in the user's tables goes into the log, which alone is used."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from msda_dist.adapt.folder import LABEL_LOG, SAMPLE
from msda_dist.adapt.label_log import Entry, LabelLog, Statement, TableRead
from msda_dist.adapt.label_tables import TableReader, label_names, written_name
from msda_dist.adapt.sample import Sample
from msda_dist.data.loading.label_files import LabelRow, StoredImages, content_id
from msda_dist.errors import InputError
from msda_dist.storage.upgrades import adapt as upgrades

_MIN_TO_BE_REPLACED = 3
"""A table that drops this many labels, keeps none and has others is another table, not an edit."""


@dataclass(frozen=True)
class Labels:
    """The log's labels for the images and classes that there are now."""

    by_row: dict[int, int]
    """The class by the target's row. An image of no class has `len(classes)`."""
    cannot_tell: set[int]
    unused: int
    """The number of labels whose image or class has gone."""

    @classmethod
    def stored(cls, sample: Sample, classes: Sequence[str]) -> "Labels":
        rows, names = sample.images.rows_by_id, label_names(classes)
        by_row, cannot_tell, unused = {}, set(), 0
        for image, name in sorted(LabelLog(sample.out / LABEL_LOG).labels.items()):
            if image not in rows or (label := names.find(name)) is None:
                unused += 1
            elif label > len(classes):
                cannot_tell.add(rows[image])
            else:
                by_row[rows[image]] = label
        return cls(by_row, cannot_tell, unused)

    @property
    def answered(self) -> set[int]:
        return self.by_row.keys() | self.cannot_tell


def take_labels(
    sample: Sample,
    classes: Sequence[str],
    file: Path | None,
    source: Path,
    say: Callable[[str], None],
) -> None:
    """Read `sample.csv` and any `file`. If either has a fault, nothing is taken from both."""
    log, sample_table = LabelLog(sample.out / LABEL_LOG), sample.out / SAMPLE
    round_ = _Round(log, TableReader(sample, classes, source, log.latest), sample.images)
    tables = {SAMPLE: sample_table} if sample_table.exists() else {}
    if not log.path.exists() and (old := sample.out.read(upgrades.LABELS)):
        if tables:
            round_.take(tables.pop(SAMPLE), SAMPLE)
        path = sample.out / upgrades.LABELS
        round_.take_over(upgrades.given_files(old, path, log.labels, content_id), _saved_at(path))
        say(f"Took over {len(log.labels):,} label(s) into {log.path}.")
    elif not tables:  # It will be written again without labels, which must not withdraw them.
        round_.record(SAMPLE, {})
    before, name = log.labels, ""
    if file:
        name = SAMPLE if file.resolve() == sample_table.resolve() else str(file.resolve())
        tables[name] = file
    for each, table in sorted(tables.items(), key=lambda pair: _saved_at(pair[1])):
        round_.take(table, each, is_given=each == name)
    log.save()
    if log.latest:
        say(_changes(before, log.labels))
    for note in round_.notes:
        say(f"Warning: {note}")


class _Round:
    """Adds to the log what each table says that it did not say before."""

    def __init__(self, log: LabelLog, reader: TableReader, images: StoredImages) -> None:
        self._log, self._reader, self._images = log, reader, images
        self.notes: list[str] = []

    def take(self, table: Path, source: str, is_given: bool = False) -> None:
        log, rows, saved_at = self._log, self._reader.rows(table), _saved_at(table)
        if is_given and not rows and self._reader.all_rows(table):
            return
        earlier = log.tables.get(source) or self._moved(source, rows)
        by_name = {entry.written: entry for entry in earlier.entries} if earlier else {}
        entries = self._reader.entries(table, rows, by_name)
        if is_given and not (entries or earlier):
            raise InputError(f"{table} has no labels. Fill in its column `label`.")
        if not earlier and (last := self._last_given(source)) and _agree(last, entries):
            earlier = last
        empty = (self._reader.left_empty(rows, by_name) - entries.keys()) & log.labels.keys()
        cleared = self._cleared(empty, entries, earlier) if earlier or source != SAMPLE else set()

        said_before = {entry.content_id: entry for entry in earlier.entries} if earlier else {}
        outdated = 0
        for image, entry in entries.items():
            if time := self._time_if_new(entry, said_before.get(image), saved_at):
                self._state(image, entry.label, source, time)
            elif entry.label != log.label_of(image):
                outdated += 1
        for image in sorted(cleared):
            self._state(image, None, source, log.time_for(image, saved_at))
        is_edited = self.record(source, entries)

        if outdated and (is_given or is_edited):
            self.notes.append(
                f"{outdated:,} row(s) of {table} were corrected since they were written, and the "
                f"newer labels hold. To go back, label those images in the page or in {SAMPLE}."
            )
        if (kept := empty - cleared) and is_edited and source != SAMPLE:
            self.notes.append(
                f"{len(kept):,} image(s) that {table} leaves empty keep the labels that they had. "
                "To withdraw one, clear it in the page, or in the table that gave it."
            )

    def record(self, source: str, entries: Mapping[str, Entry]) -> bool:
        """Note what a table says now. Returns whether that has changed."""
        earlier = self._log.tables.get(source)
        if set(earlier.entries if earlier else ()) == set(entries.values()):
            return False
        now = datetime.now(UTC)
        self._log.add(TableRead(source=source, time=now, entries=tuple(entries.values())))
        return True

    def take_over(self, files: Iterable[upgrades.GivenFile], time: datetime) -> None:
        """Add the labels of files that are not read again, as if they were given at `time`."""
        for name, labels, holding in files:
            for image in filter(holding.__contains__, labels):
                self._state(image, labels[image], name, self._log.time_for(image, time))
            entries = {
                n: Entry(written="", content_id=n, label=label) for n, label in labels.items()
            }
            self.record(name, entries)

    def _time_if_new(
        self, entry: Entry, before: Entry | None, saved_at: datetime
    ) -> datetime | None:
        """When the entry was said, unless it is known already or a later statement outranks it."""
        if before and entry.label == before.label and entry.time in (None, before.time):
            return None
        last = self._log.latest.get(entry.content_id)
        # A label that differs under a time which we know was typed over the page's.
        if entry.time in (None, before and before.time, last and last.time):
            is_new = entry.label != self._log.label_of(entry.content_id)
            return self._log.time_for(entry.content_id, saved_at) if is_new else None
        return entry.time if last is None or (entry.time and entry.time > last.time) else None

    def _cleared(
        self, empty: set[str], entries: Mapping[str, Entry], earlier: TableRead | None
    ) -> set[str]:
        """An empty cell withdraws a label only where this table had one: a colleague's half of the
        sample must not withdraw the other half."""
        labels = {image: entry.label for image, entry in entries.items() if entry.label}
        if earlier:
            cleared = empty & earlier.labels.keys()
            is_another = labels and labels.keys().isdisjoint(earlier.labels)
            return set() if is_another and len(cleared) >= _MIN_TO_BE_REPLACED else cleared
        # Under a new name, it is an earlier table if that has all its labels, and few more.
        others = [table.labels for table in self._log.tables.values()]
        originals = [o for o in others if labels.items() <= o.items() and 2 * len(labels) > len(o)]
        return empty & min(originals, key=len).keys() if originals else set()

    def _last_given(self, source: str) -> TableRead | None:
        given = [table for name, table in self._log.tables.items() if name != SAMPLE]
        return given[-1] if given and source != SAMPLE else None

    def _moved(self, source: str, rows: Sequence[LabelRow]) -> TableRead | None:
        """The last table that was given, if these rows are its own under another file's name."""
        if not (last := self._last_given(source)):
            return None
        entries = {entry.written: entry for entry in last.entries if entry.label}
        labelled = {written_name(row): row for row in rows if row.label}
        is_same = labelled.keys() == entries.keys() and all(
            self._reader.repeats(row, entries[name]) for name, row in labelled.items()
        )
        return last if is_same else None

    def _state(self, image: str, label: str | None, source: str, time: datetime) -> None:
        row = self._images.rows_by_id.get(image)
        path = "" if row is None else self._images.paths[row]
        self._log.add(Statement(content_id=image, label=label, path=path, source=source, time=time))


def _agree(table: TableRead, entries: Mapping[str, Entry]) -> bool:
    return table.labels == {image: entry.label for image, entry in entries.items() if entry.label}


def _saved_at(path: Path) -> datetime:
    return min(datetime.fromtimestamp(path.stat().st_mtime, UTC), datetime.now(UTC))


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    changed = sum(before[image] != after[image] for image in before.keys() & after.keys())
    return (
        f"Labels: {len(after.keys() - before.keys()):,} added, {changed:,} changed, "
        f"{len(before.keys() - after.keys()):,} withdrawn. There are {len(after):,} in all."
    )

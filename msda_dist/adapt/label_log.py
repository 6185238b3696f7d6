"""`labels.jsonl`: all that the user has said about the target's images. It is only added to.

A `Statement` gives or withdraws one image's label, and an image's last statement holds. A
`TableRead` records what a table said when it was read, so that only later edits count as new.
"""

import json
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import AwareDatetime, BaseModel

from msda_dist.errors import InputError
from msda_dist.storage.files import check_version, write_bytes
from msda_dist.storage.stored_json import parse_json

FORMAT_VERSION = 1

_TICK = timedelta(milliseconds=1)
"""The resolution of a browser's clock."""


class Statement(BaseModel, frozen=True):
    content_id: str
    label: str | None
    """None withdraws the image's label."""
    path: str
    """The image's path at that time, for a person who reads the log."""
    source: str
    """The table that it came from."""
    time: AwareDatetime


class Entry(BaseModel, frozen=True):
    """A row of a table, with the image that it was found to name."""

    written: str
    """The cells that named the image."""
    content_id: str
    label: str | None
    time: AwareDatetime | None = None
    """When the label was given or cleared, if the labelling page wrote the row."""


class TableRead(BaseModel, frozen=True):
    source: str
    time: AwareDatetime
    entries: tuple[Entry, ...]

    @property
    def labels(self) -> dict[str, str]:
        return {entry.content_id: entry.label for entry in self.entries if entry.label}


class LabelLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest: dict[str, Statement] = {}
        """Each image's last statement, by its content id."""
        self.tables: dict[str, TableRead] = {}
        """Each source as it was last read, with the most recent at the end."""
        self._saved = path.read_bytes() if path.exists() else b""
        self._unsaved: list[Statement | TableRead] = []
        for number, line in enumerate(self._saved.splitlines(), 1):
            if line.strip():
                self._apply(self._parse(line, number))

    @property
    def labels(self) -> dict[str, str]:
        """The labels that hold, by content id."""
        return {image: last.label for image, last in self.latest.items() if last.label}

    def label_of(self, image: str) -> str | None:
        return self.latest[image].label if image in self.latest else None

    def time_for(self, image: str, time: datetime) -> datetime:
        """`time` in a browser's resolution, and after the image's last statement on any clock."""
        time = time.replace(microsecond=time.microsecond // 1000 * 1000)
        return max(time, self.latest[image].time + _TICK) if image in self.latest else time

    def add(self, record: Statement | TableRead) -> None:
        self._apply(record)
        self._unsaved.append(record)

    def save(self) -> None:
        """One rename adds all the new records, so that a kill leaves no table half read."""
        if not self._unsaved:
            return
        lines = self._saved.splitlines()
        for record in self._unsaved:
            fields = {"format_version": FORMAT_VERSION, **record.model_dump(mode="json")}
            lines.append(json.dumps(fields).encode())
        self._saved, self._unsaved = b"\n".join([*lines, b""]), []
        write_bytes(self.path, self._saved)

    def _apply(self, record: Statement | TableRead) -> None:
        if isinstance(record, Statement):
            self.latest[record.content_id] = record
        else:
            self.tables.pop(record.source, None)
            self.tables[record.source] = record

    def _parse(self, line: bytes, number: int) -> Statement | TableRead:
        try:
            fields = parse_json(line)
            check_version(fields["format_version"], FORMAT_VERSION, str(self.path))
            return (TableRead if "entries" in fields else Statement).model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path}, line {number}, is damaged. This file holds all your labels: restore "
                "it, or delete that line alone."
            ) from None

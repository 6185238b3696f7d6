"""The two files that the command leaves, and what it prints. Both files are always whole."""

import io
import tarfile
import time
from contextlib import suppress

from benchmarks.gpu_check.host import write_json
from benchmarks.gpu_check.outcomes import NOT_RUN, UNFINISHED, worst
from benchmarks.gpu_check.parts import PARTS

FORMAT_VERSION = 3
REPORT, ARCHIVE = "report.json", "logs.tar.gz"
_SECONDS_BETWEEN_WRITES = 5
_BYTES_OF_A_LOG = 2**19
"""The archive has the end of a longer one."""


class Report:
    def __init__(self, out, logs, began, about):
        self._out, self._logs, self._began, self._about = out, logs, began, about
        self._outcomes, self._written_at = {}, 0

    def watch(self, parts):
        """Write whenever an outcome changes, and every few seconds."""
        is_due = time.monotonic() > self._written_at + _SECONDS_BETWEEN_WRITES
        if self._print_news(parts) or is_due:
            self._write(parts, UNFINISHED)

    def finish(self, parts):
        """Returns the outcome of the whole."""
        self._print_news(parts)
        outcome = worst(part["outcome"] for part in parts.values())
        self._write(parts, outcome)
        width = max(map(len, parts))
        lines = [f"{name:{width}}  {part['outcome']}" for name, part in parts.items()]
        rehearsed = " This was a rehearsal on the CPU." if not self._about["on_gpu"] else ""
        ending = f"{outcome.capitalize()}, after {time.monotonic() - self._began:.0f} s.{rehearsed}"
        print("", *lines, f"{ending} See {self._out / REPORT} and {ARCHIVE}.", sep="\n", flush=True)
        return outcome

    def _print_news(self, parts):
        """Returns whether any outcome has changed."""
        entries = {(name,): part for name, part in parts.items() if "reason" in part} | {
            (name, check): entry
            for name, part in parts.items()
            for check, entry in part.get("checks", {}).items()
        }
        before = self._outcomes
        self._outcomes = {key: entry["outcome"] for key, entry in entries.items()}
        for key, entry in entries.items():
            if entry["outcome"] not in (before.get(key), NOT_RUN, UNFINISHED):
                words = [*key, entry["outcome"], entry.get("reason") or entry.get("summary")]
                seconds = time.monotonic() - self._began
                print(f"{seconds:4.0f} s  {': '.join(filter(None, words))}", flush=True)
        return self._outcomes != before

    def _write(self, parts, outcome):
        self._write_archive()
        report = {
            "format_version": FORMAT_VERSION,
            "outcome": outcome,
            **self._about,
            "seconds": round(time.monotonic() - self._began, 1),
            "parts": parts,
            "not_asked_for": [name for name in PARTS if name not in parts],
        }
        write_json(self._out / REPORT, report)
        self._written_at = time.monotonic()

    def _write_archive(self):
        with tarfile.open(unfinished := self._out / f".{ARCHIVE}", "w:gz") as archive:
            for path in sorted(self._logs.glob("*/[!.]*")):
                with suppress(FileNotFoundError), path.open("rb") as file:
                    file.seek(max(0, path.stat().st_size - _BYTES_OF_A_LOG))
                    content = file.read(_BYTES_OF_A_LOG)
                    member = tarfile.TarInfo(f"logs/{path.relative_to(self._logs)}")
                    member.size, member.mtime = len(content), int(path.stat().st_mtime)
                    archive.addfile(member, io.BytesIO(content))
        unfinished.replace(self._out / ARCHIVE)

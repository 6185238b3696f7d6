"""A trial's folder on the study's node, reached from a node that shares no disk with it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msda_dist.storage.files import write_bytes


class Head:
    """The Ray actor on the study's node."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


@dataclass(frozen=True)
class HeadFolder:
    path: Path
    on_head: Callable[..., Any]
    """Passes its arguments to `Head.call`, and waits for the answer."""

    def names(self) -> list[str]:
        return self.on_head(_names, self.path)

    def download(self, name: str, to: Path) -> None:
        to.write_bytes(self.on_head(Path.read_bytes, self.path / name))

    def upload(self, name: str, file: Path) -> None:
        self.on_head(_write, self.path / name, file.read_bytes())

    def remove(self, name: str) -> None:
        self.on_head(_remove, self.path / name)


def _names(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content)


def _remove(path: Path) -> None:
    path.unlink()
    with suppress(OSError):  # A folder is removed with its last file.
        path.parent.rmdir()

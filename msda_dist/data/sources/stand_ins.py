"""What version control and cloud drives leave in the place of a file that is not fetched."""

import os
import re
from pathlib import Path

_POINTERS = {
    b"version https://git-lfs": "a Git LFS pointer, and not the file. Run `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, and not the file. Run `git annex get`",
}
_PLACEHOLDER_NAMES = ".{}.icloud", "{}.nextcloud", "{}.owncloud", "{}.rsls", "{}.cloud"
_PLACEHOLDER = re.compile(
    "|".join(re.escape(name).replace(r"\{\}", "(.+)") for name in _PLACEHOLDER_NAMES)
)
IN_THE_CLOUD = "a cloud drive's placeholder, and not the file. Download the folder in full"


def stands_for(name: str) -> str | None:
    """The name of the file that a placeholder of this name stands for."""
    match = _PLACEHOLDER.fullmatch(name)
    return next(filter(None, match.groups())) if match else None


def pointer_cause(content: bytes) -> str | None:
    return next((why for start, why in _POINTERS.items() if content.startswith(start)), None)


def stand_in_cause(path: Path) -> str | None:
    """What stands in for a file that could not be read, if anything does."""
    if path.is_file():
        with path.open("rb") as file:
            return pointer_cause(file.read(64))
    if path.is_symlink() and not path.exists():
        return f"a link to {path.readlink()}, which is not there. Fetch it, or mount its disk"
    placeholders = (path.parent / name.format(path.name) for name in _PLACEHOLDER_NAMES)
    return IN_THE_CLOUD if any(map(os.path.exists, placeholders)) else None

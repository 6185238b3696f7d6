"""The copy of a user's method that a run keeps, and whether it may be run."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.method_bundle import code_of, split
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import is_file, write_bytes

SOURCE = "method.py"
TRUST = "MSDA_TRUST_METHOD"
METHOD_SOURCE = "the method's source"
"""Its key in a run's identity."""


def digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:32]


def identity(source: bytes) -> dict[str, str]:
    return {METHOD_SOURCE: f"a file with SHA-256 {digest(source)[:16]}"}


def as_begun(source: bytes, folder: RunFolder) -> bytes:
    """The source that the run in `folder` began with, if that has the same code. Else `source`."""
    stored, record = stored_copy(source, [folder / SOURCE]), folder.started_run()
    return stored if record and identity(stored).items() <= record["identity"].items() else source


def stored_copy(source: bytes, paths: Iterable[Path]) -> bytes:
    """The commonest content of `paths` that has the same code as `source`. Else `source`.

    An identity has a hash of the source's bytes. Runs and studies therefore go on with the copy
    that they have stored, for as long as only comments change.
    """
    copies = Counter(path.read_bytes() for path in sorted(paths) if is_file(path))
    if source in copies:
        return source
    return next((copy for copy, _ in copies.most_common() if has_same_code(copy, source)), source)


def has_same_code(stored: bytes, source: bytes) -> bool:
    """Whether they differ only in comments, docstrings and layout."""
    try:
        (old_main, old_files), (main, files) = split(stored), split(source)
        old, new = ({name: code_of(each[name]) for name in each} for each in (old_files, files))
        # Earlier releases stored the method's file alone, whatever it imported.
        return code_of(old_main) == code_of(main) and (old == new or not old)
    except (SyntaxError, ValueError, InputError):
        return False


def keep(folder: RunFolder, source: bytes, name: str) -> None:
    """Store and trust `source`. Its `method.name` is trusted too, so the author may edit it."""
    path = folder / SOURCE
    if path.exists() and (there := path.read_bytes()) != source:
        is_original = name.startswith(str(path.resolve()))
        if is_original or not _marker(there).exists():
            raise InputError(
                f"{path} is not this run's copy of its method, and would be replaced. Move it away."
            )
    write_bytes(path, source)
    trust(source)
    trust(os.fsencode(name))


def trust(source: bytes) -> None:
    """Record that the user has run `source`, so that a model which carries it may be loaded."""
    _marker(source).parent.mkdir(parents=True, exist_ok=True)
    _marker(source).touch()


def is_trusted(source: bytes) -> bool:
    return os.environ.get(TRUST) == "1" or _marker(source).exists()


def _marker(source: bytes) -> Path:
    return cache_home() / "methods" / hashlib.sha256(source).hexdigest()

"""The copy of a user's method that a run keeps, and whether it may be run."""

import hashlib
import os
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.runs.folder import RunFolder
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import write_bytes

SOURCE = "method.py"
TRUST = "MSDA_TRUST_METHOD"


def keep(folder: RunFolder, source: bytes, name: str) -> None:
    """Store and trust `source`. Its `method.name` is trusted too, so the author may edit it."""
    path = folder / SOURCE
    if path.exists() and path.read_bytes() != source and not _marker(path.read_bytes()).exists():
        raise InputError(f"{path} is not this run's method, and would be replaced. Move it away.")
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

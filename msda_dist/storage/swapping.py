"""Replacing several files of a folder in one step, so that a kill leaves the old set or the new."""

import ctypes
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from msda_dist.storage.files import flush
from msda_dist.storage.ownership import RECORDS

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def swap_in(new: Path, leaving_out: Collection[str]) -> bool:
    """Make the folder `new` take the place of its parent, if the system can.

    The parent's other files stay, except those in `leaving_out`. The result is False, and the
    parent is as it was, on NFS or outside Linux, for a mount point or the working folder, and if
    the parent has folders of the user's.
    """
    folder = new.parent.resolve()
    others = [
        path
        for path in (*folder.iterdir(), *folder.glob(f"{RECORDS}/*"))
        if path.name not in (new.name, RECORDS, *leaving_out)
        and not (new / path.relative_to(folder)).exists()
    ]
    if folder == Path.cwd() or folder.is_mount() or any(map(Path.is_dir, others)):
        return False
    beside = folder.with_name(f".{folder.name[:200]}.swapping")
    shutil.rmtree(beside, ignore_errors=True)
    try:
        for path in others:
            os.link(path, new / path.relative_to(folder), follow_symlinks=False)
        os.chown(new, folder.stat().st_uid, folder.stat().st_gid)
        shutil.copystat(folder, new)
        flush(new)
        new.replace(beside)
    except OSError:
        return False
    if not _exchange(beside, folder):
        beside.replace(new)
        return False
    flush(folder.parent)
    shutil.rmtree(beside)
    return True


def _exchange(one: Path, other: Path) -> bool:
    """Python has no call for Linux's `renameat2`."""
    if (renameat2 := getattr(ctypes.CDLL(None), "renameat2", None)) is None:
        return False
    return renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0

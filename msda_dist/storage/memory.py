"""How much memory this process may still take, on a machine or under a container's limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For cgroup v2 and v1: the files of the limit and the usage, and the prefix in `memory.stat`."""


class Memory(NamedTuple):
    total: int
    available: int


def memory(root: Path = Path("/")) -> Memory:
    """In bytes, under the tightest of the machine's and its control groups' limits."""
    try:
        info = _fields(root / "proc/meminfo")
        limits = [Memory(1024 * info["MemTotal:"], 1024 * info["MemAvailable:"])]
    except OSError:
        return Memory(0, 0)
    with suppress(OSError):
        limits += _cgroup_limits(root)
    return Memory(min(limit.total for limit in limits), min(limit.available for limit in limits))


def _cgroup_limits(root: Path) -> Iterator[Memory]:
    """A pod's or a Slurm job's limit is set on a group above that of the process."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, prefix = _CGROUP_FILES[controller]
        for level in Path(group), *Path(group).parents:
            folder = root / "sys/fs/cgroup" / controller / level.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # A hidden group, or no limit.
                limit, usage = (int((folder / f).read_text()) for f in (limit_file, usage_file))
                stat = _fields(folder / "memory.stat")
                reclaimable = stat[f"{prefix}active_file"] + stat[f"{prefix}inactive_file"]
                yield Memory(limit, limit - usage + reclaimable)


def _fields(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}

"""A file in memory that the processes of one node share."""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self


class Address(NamedTuple):
    path: str
    name: str
    """A unique name, so that a process on another node cannot mistake another file for this."""


class SharedFile:
    """An anonymous file: `/dev/shm` does not limit it, and a killed job leaves nothing behind.

    Only the pages that have been written take memory. Forked processes inherit the file.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self.descriptor = descriptor
        self.address = Address(f"/proc/{os.getpid()}/fd/{descriptor}", name)

    def __del__(self) -> None:
        os.close(self.descriptor)

    @classmethod
    def create(cls) -> Self | None:
        """The result is None outside Linux, which alone has such files."""
        name = f"msda_dist-{uuid.uuid4().hex}"
        return cls(os.memfd_create(name), name) if hasattr(os, "memfd_create") else None

    @classmethod
    def attach(cls, address: Address) -> Self | None:
        """Open another process's file, if that process is on this node."""
        with suppress(OSError):
            if address.name in str(Path(address.path).readlink()):
                return cls(os.open(address.path, os.O_RDWR), address.name)
        return None

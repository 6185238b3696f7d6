import socket
import threading
import time
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from msda_dist.storage import deadlines
from msda_dist.storage.remote import Remote, TransferFailed
from msda_dist.storage.settings import StorageSettings

QUICK = StorageSettings(timeout=0.2, attempts=1)


@pytest.fixture
def silent(monkeypatch):
    """A server that accepts connections, and then neither reads nor answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield server


@pytest.mark.parametrize("call", ["upload", "write", "read", "download", "names", "remove"])
def test_every_call_to_a_silent_s3_ends(silent, call):
    remote = Remote(f"s3://{call}:secret@bucket/folder", QUICK)
    (file := Path("large")).write_bytes(content := bytes(12_000_000))  # More than a socket holds.
    arguments = {"upload": ["a", file], "write": ["a", content], "download": ["a", file]}
    arguments["names"] = []
    started = time.monotonic()
    with pytest.raises(TransferFailed):
        getattr(remote, call)(*arguments.get(call, ["a"]))
    assert time.monotonic() - started < 5


class Slow(MemoryFileSystem):
    protocol = "slow"

    def put_file(self, source, to, callback):
        for _ in range(15):
            time.sleep(0.1)
            callback.relative_update(1)

    def cat_file(self, path):
        threading.Event().wait(30)


def test_a_blocking_store_may_be_slow_but_may_not_stall():
    fsspec.register_implementation("slow", Slow, clobber=True)
    Remote("slow://folder", QUICK).upload("a", Path("a"))
    with pytest.raises(TransferFailed, match="no progress for 1 s"):
        Remote("slow://folder", QUICK).read("a")


def test_a_library_without_a_time_out_gets_one(silent):
    with deadlines.socket_timeout(0.1), socket.socket() as client, pytest.raises(TimeoutError):
        client.connect(silent.getsockname())
        client.recv(1)
    assert socket.getdefaulttimeout() is None

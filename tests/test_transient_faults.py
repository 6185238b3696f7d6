"""Status 2 tells a scheduler to give up, so only a fault in the input may have it."""

import errno
import os
import sys
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.errors import as_failure
from tests.jobs import free_port, started, tiny
from tests.servers import file_server


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, 2) for name in ("ENOENT", "EACCES", "EISDIR", "EROFS")),
        *((name, 3) for name in ("EIO", "ESTALE", "ETIMEDOUT", "ECONNRESET", "EMFILE", "ENOSPC")),
    ],
)
def test_the_status_of_an_error_of_the_system(name, status):
    number = getattr(errno, name)
    assert as_failure(OSError(number, os.strerror(number), "file")).exit_status == status


def test_a_failing_disk_is_no_damaged_shard_or_image(images, shards, monkeypatch):
    def failing(path, *arguments, real=Path.open, **options):
        if path.is_relative_to(images) or path.suffix == ".idx":
            raise OSError(errno.ESTALE, "Stale file handle", str(path))
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)
    assert main(["train", *tiny(shards)]) == 3
    assert main(["shards", "build", str(images), "--out", "out", "--workers", "1"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("hub", "status"), [("down", 3), ("busy", 3), ("without the model", 2)])
def test_a_hub(shards, tmp_path, hub, status):
    with file_server(tmp_path, lambda name: "refuse" if hub == "busy" else None) as server:
        address = f"127.0.0.1:{free_port()}" if hub == "down" else server.address
        env = {"HF_ENDPOINT": f"http://{address}", "HF_HOME": str(tmp_path)}
        words = tiny(shards, "model.backbone=microsoft/resnet-18")
        with started([sys.executable, "-m", "msda_dist.train", *words], env=env) as job:
            assert job.wait() == status, job.output
    assert "Cannot get the weights" in job.output

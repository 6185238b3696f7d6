"""nvJPEG must not write where queued kernels have yet to read."""

import io
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torchvision
from PIL import Image

from msda_dist.data.loading.assembly import to_device
from msda_dist.data.loading.decoding import Encoded

GPU, SIDE, COUNT = torch.device("cuda", 0), 256, 32


@pytest.fixture
def jpegs():
    Image.new("RGB", (SIDE, SIDE), (200, 200, 200)).save(file := io.BytesIO(), "JPEG")
    return Encoded([file.getvalue()] * COUNT, (SIDE, SIDE), "squash")


def test_the_host_waits_for_the_stream_before_it_decodes(jpegs, monkeypatch):
    calls = []
    stream = SimpleNamespace(synchronize=lambda: calls.append("wait"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    monkeypatch.setattr(torchvision.io, "decode_jpeg", lambda *_: calls.append("decode"))
    jpegs._decoded_jpegs(GPU)
    assert calls == ["wait", "decode"]


def test_decoding_runs_on_the_copy_stream_and_so_beside_the_step(jpegs, monkeypatch):
    calls = []

    @contextmanager
    def on_stream(stream):
        calls.append(f"enter {stream}")
        yield
        calls.append("leave")

    compute = SimpleNamespace(wait_stream=lambda stream: calls.append(f"wait for {stream}"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: compute)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr("msda_dist.devices._copy_stream", lambda _: "copy")
    monkeypatch.setattr(Encoded, "decode", lambda *_: calls.append("decode") or torch.ones(1))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: calls.append("record"))
    to_device(jpegs, GPU)
    assert calls == ["enter copy", "decode", "leave", "wait for copy", "record"]


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("decode", [Encoded.decode, to_device])
def test_decoding_on_a_busy_device_overwrites_nothing(jpegs, decode, kind):
    device = GPU if kind == "cuda" else torch.device("cpu")
    for _ in range(20 if device == GPU else 1):
        # Freed blocks of the size of a decoded image, with their sums still queued behind a sleep.
        shape = 3, SIDE, SIDE
        blocks = [torch.ones(shape, dtype=torch.uint8, device=device) for _ in range(2 * COUNT)]
        if device == GPU:
            torch.cuda.synchronize()
            torch.cuda._sleep(100_000_000)
        sums = torch.stack([block.sum() for block in blocks])
        del blocks
        images = decode(jpegs, device)
        assert (sums == 3 * SIDE * SIDE).all()
        assert (images.int() - 200).abs().max() <= 2

"""Decoded images are kept as far as they fit, a node verifies a shard once, and no bit changes."""

import errno
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from msda_dist.data import store
from msda_dist.data.loading import reader
from msda_dist.data.loading.device_cache import DeviceCache
from msda_dist.engine import image_cache as caching
from msda_dist.errors import InputError
from msda_dist.storage.memory import Memory, memory
from msda_dist.storage.shared_file import SharedFile
from tests.jobs import finish, learner_for, result_of, same_weights, tiny, torchrun, train

QUICK = "train.steps=12", "run.statistics=false", "run.snapshots=0"
TRAINED = 28 + 40 + 25
IMAGE_BYTES = 16 * 16 * 3


@pytest.fixture(scope="module")
def streamed(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("streamed") / "run"
    result = train(tiny(shards, *QUICK, "data.cache=off", f"run.dir={folder}"))
    assert result["cached_images"] == {"memory": 0, "device": 0}
    return folder


@pytest.fixture(autouse=True)
def free_memory(monkeypatch):
    """A cache rightly keeps nothing while other programs fill the machine's memory."""
    monkeypatch.setattr(caching, "memory", lambda: Memory(total=10**10, available=10**10))


@pytest.fixture
def tally(monkeypatch, tmp_path):
    """Counts the calls of a function, in this process and in its forks."""

    def watch(module, name, describe):
        real, path = getattr(module, name), tmp_path / f"{name}.txt"

        def watched(*arguments):
            with path.open("a") as file:
                file.write(f"{describe(*arguments)}\n")
            return real(*arguments)

        monkeypatch.setattr(module, name, watched)
        return lambda: Counter(path.read_text().split())

    return watch


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("place", ["memory", "device"])
def test_a_cache_changes_no_bit(shards, streamed, place, workers):
    result = train(tiny(shards, *QUICK, f"data.cache={place}", f"data.workers={workers}"))
    assert same_weights("run", streamed)
    assert result["cached_images"][place] > TRAINED / 2


def test_an_image_is_decoded_once_in_a_whole_run(shards, tally):
    decoded = tally(reader, "to_input", lambda stored, *_: hash(stored))
    whole_passes = "data.source_batch=17", "data.target_batch=5"
    result = train(tiny(shards, *QUICK, *whole_passes))
    assert result["cached_images"] == {"memory": TRAINED, "device": 0}
    assert len(decoded()) == 100 and set(decoded().values()) == {1}


@pytest.mark.parametrize("place", ["memory", "device"])
@pytest.mark.parametrize("fitting", [0, 30])
def test_what_does_not_fit_goes_on_streaming(shards, streamed, monkeypatch, place, fitting):
    written, pwrite = [], os.pwrite

    def room():
        return (fitting - written.count(IMAGE_BYTES)) * IMAGE_BYTES

    monkeypatch.setattr(os, "pwrite", lambda *a: written.append(count := pwrite(*a)) or count)
    monkeypatch.setattr(caching, "room_in_memory", room)
    kept = train(tiny(shards, *QUICK, f"data.cache={place}"))["cached_images"][place]
    assert fitting / 3 <= kept <= fitting and same_weights("run", streamed)


@pytest.mark.parametrize("call", ["pwrite", "posix_fallocate"])
def test_memory_that_runs_out_after_all_stops_no_run(shards, streamed, monkeypatch, call):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, call, full)
    assert train(tiny(shards, *QUICK))["cached_images"]["memory"] == 0
    assert same_weights("run", streamed)


def test_the_ranks_of_a_node_fill_one_cache(shards):
    """In three steps, one rank reads 21 source images with their partners, and 9 of the target."""
    finish(torchrun(2, tiny(shards, *QUICK, "train.steps=3")))
    assert result_of()["cached_images"]["memory"] == 3 * (12 + 6)


def test_a_file_of_another_node_is_not_attached():
    file, other = SharedFile.create(), SharedFile.create()
    os.write(file.descriptor, b"pixels")
    attached = SharedFile.attach(file.address)
    assert os.pread(attached.descriptor, 9, 0) == b"pixels"
    assert SharedFile.attach(file.address._replace(path=other.address.path)) is None


def test_workers_verify_each_shard_once(shards, tally):
    hashed = tally(store, "_problem", lambda _, file: file.path)
    train(tiny(shards, *QUICK, "data.cache=off", "data.workers=2"))
    assert len(hashed()) == 2 * len(list(shards.rglob("*.tar"))) and set(hashed().values()) == {1}


def test_shards_whose_images_are_kept_are_not_fetched_again(shards):
    loader = learner_for(tiny(shards)).loader
    assert list(loader.shards(0))
    loader.load(0)
    assert not list(loader.shards(0))


def test_images_that_the_device_decodes_are_kept_there(shards):
    words = tiny(shards, *QUICK, "data.decode=device")
    train([*words, "data.cache=off", "run.dir=off"])
    assert train(words)["cached_images"]["device"] > TRAINED / 2 and same_weights("run", "off")
    with pytest.raises(InputError, match="no image is decoded on the host"):
        train([*words, "data.cache=memory"])


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=4), max_size=12),
    st.integers(0, 12),
    st.integers(0, 5),
)
def test_a_device_cache_gives_each_row_its_image_however_far_workers_are_ahead(batches, fit, ahead):
    images, cpu = torch.arange(10, dtype=torch.uint8).view(10, 1, 1, 1).repeat(1, 1, 1, 3), "cpu"
    cache = DeviceCache(np.arange(10), 4, (1, 1), torch.device(cpu), lambda: 3 * fit)
    batches, planned = list(map(np.array, batches)), []
    for number, ids in enumerate(batches):
        for later in batches[len(planned) : number + ahead + 1]:
            planned.append(cache.plan(later, lambda rows, later=later: images[later[rows]]))
        assert torch.equal(cache.gather(planned[number]), images[ids])
        cache.grow()
    assert len(cache) <= fit


V2 = "0::/pod/container", "pod", "memory.max", "memory.current", ""
V1 = "4:memory:/pod/c", "memory/pod", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


@pytest.mark.parametrize("layout", [V2, V1])
def test_a_pods_limit_counts_and_its_page_cache_is_free(layout):
    line, group, limit, usage, prefix = layout
    files = {
        "proc/meminfo": "MemTotal: 100 kB\nMemAvailable: 50 kB\n",
        "proc/self/cgroup": f"3:cpu:/other\n{line}\n",
        f"sys/fs/cgroup/{group}/{limit}": "9000\n",
        f"sys/fs/cgroup/{group}/{usage}": "8000\n",
        f"sys/fs/cgroup/{group}/memory.stat": f"{prefix}active_file 30\n{prefix}inactive_file 4\n",
        f"sys/fs/cgroup/{group}/container/{limit}": "max\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert memory(Path()) == Memory(9000, 1034)
    Path(f"sys/fs/cgroup/{group}/{limit}").write_text("max\n")
    assert memory(Path()) == Memory(102_400, 51_200)

import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from msda_dist.storage.cache import Cache


def read(cache, name):
    def fetch(path):
        time.sleep(0.01)
        path.write_bytes(name.encode() * 100)
        with Path("fetched").open("a") as log:
            held = sum(p.suffix in (".cached", ".partial") for p in cache.folder.iterdir())
            log.write(f"{name} {held}\n")

    with cache.open(name, 100, fetch) as file:
        file.seek(0)
        assert file.read() == name.encode() * 100


def fetched():
    return [line.split() for line in Path("fetched").read_text().splitlines()]


def read_many(limit, seed):
    for name in random.Random(seed).choices("abcdefgh", k=30):
        read(Cache(Path("cache"), limit), name)


def in_four_processes(limit):
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        list(pool.map(read_many, [limit] * 4, range(4)))


def test_processes_that_share_a_cache_fetch_each_file_once():
    in_four_processes(800)
    assert sorted(name for name, _ in fetched()) == list("abcdefgh")


def test_the_limit_holds_while_processes_compete_for_room():
    in_four_processes(300)
    assert max(int(held) for _, held in fetched()) == 3


def test_the_least_recently_used_file_goes_first():
    cache = Cache(Path("cache"), 200)
    for name in "abacab":
        read(cache, name)
        time.sleep(0.02)
    assert "".join(name for name, _ in fetched()) == "abcb"


def test_room_that_a_killed_process_claimed_is_taken_back():
    cache = Cache(Path("cache"), 100)
    dying = get_context("fork").Process(target=cache.open, args=("a", 100, lambda _: os._exit(1)))
    dying.start()
    dying.join()
    assert list(cache.folder.glob("*.claim"))
    read(cache, "b")
    assert [path.name for path in cache.folder.glob("*.*")] == ["b.cached"]

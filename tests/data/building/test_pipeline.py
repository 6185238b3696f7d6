import io
import json
import os
import shutil
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import psutil
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.building.stats import _overlaps, shard_stats
from msda_dist.data.store import open_store
from msda_dist.errors import InputError
from tests.jobs import same_weights, started, tiny, train
from tests.pictures import CLASSES, DOMAINS, contents, draw_domains, zip_up


def test_the_stock_reader_finds_every_image_with_its_label(images, shards):
    tars = [str(path) for path in shards.rglob("*.tar")]
    seen = set()
    for sample in webdataset.WebDataset(tars, shardshuffle=False).decode("pil"):
        path = sample["json"]["path"]
        assert CLASSES[sample["cls"]] == path.split("/")[1]
        assert np.array_equal(sample["png"], Image.open(images / path))
        seen.add(path)
    assert len(seen) == sum(DOMAINS.values())


@pytest.mark.parametrize("packing", ["one zip", "wrapped zip", "zip per domain", "two workers"])
def test_the_same_images_give_the_same_bytes(images, shards, packing):
    source = images
    if packing == "zip per domain":
        (source := Path("zips")).mkdir()
        zip_up(images / "blue", source / "blue.zip", "blue/")
        zip_up(images / "green", source / "green.zip")
        shutil.copytree(images / "red", source / "red")
    elif "zip" in packing:
        zip_up(images, source := Path("all.zip"), "download/" if "wrapped" in packing else "")
    build_shards(source, Path("out"), shard_samples=10, workers=2 if "workers" in packing else 1)
    assert contents("out") == contents(shards)


def test_a_domain_may_have_no_labels(images):
    shutil.copytree(images, "in")
    Path("in/site").mkdir()
    for number in range(4):
        Image.new("RGB", (9, 9), (number, 0, 0)).save(f"in/site/{number}.JPG", "JPEG")
    manifest = build_shards(Path("in"), Path("out"), unlabelled=["red"]).manifest
    counts = {name: (domain.count, domain.labelled) for name, domain in manifest.domains.items()}
    assert counts == {"blue": (31, 31), "green": (44, 44), "red": (25, 0), "site": (4, 0)}


def test_classes_match_by_name_whichever_a_domain_lacks(images):
    shutil.copytree(images, "in")
    shutil.rmtree("in/blue/cat")
    Path("in/blue/eel").rename("in/blue/EEL")
    manifest = build_shards(Path("in"), Path("out")).manifest
    assert manifest.classes == CLASSES
    assert manifest.domains["blue"].splits["train"].class_counts == (0, 10, 10)


def test_an_unreadable_file_is_listed_and_many_are_refused(images):
    shutil.copytree(images, "in")
    Path("in/red/cat/0.png").write_bytes(b"not a picture")
    built = build_shards(Path("in"), Path("out"))
    assert built.manifest.domains["red"].count == 24
    assert ["red/cat/0.png" in line for line in built.skipped] == [True]
    for path in Path("in/red/dog").iterdir():
        path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError, match="9 of the 25 images of 'red' are unreadable"):
        build_shards(Path("in"), Path("again"))
    assert not Path("again/manifest.json").exists()


def test_large_images_shrink_to_the_stored_size():
    for turn, name in enumerate(("a", "b")):
        Path("in/d", name).mkdir(parents=True)
        Image.linear_gradient("L").rotate(90 * turn).resize((400, 200)).save(f"in/d/{name}/x.bmp")
    assert not build_shards("in", "out", size=100).notes
    assert "shrunk more than 4 times" in build_shards("in", "small", size=40).notes[0]
    samples = list(webdataset.WebDataset("out/d/train-00000.tar", shardshuffle=False))
    assert [Image.open(io.BytesIO(sample["jpg"])).size for sample in samples] == [(200, 100)] * 2
    assert json.loads(Path("out/manifest.json").read_text())["format_version"] == 1


def test_a_build_overwrites_nothing(images, shards):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    with pytest.raises(InputError, match="not an empty folder"):
        build_shards(images, Path("mine"))
    before = contents(shards)
    assert build_shards(images, shards).added == []
    with pytest.raises(InputError, match="already holds shards of 'red', made from other"):
        build_shards(images, shards, unlabelled=["red"])
    assert contents(shards) == before


def test_one_domain_given_as_the_source_is_explained(images):
    with pytest.raises(InputError, match="give the folder above it"):
        build_shards(images / "red", Path("out"))
    assert not Path("out").exists()


@pytest.mark.slow
def test_the_real_digit_zips_are_counted_right(real_data):
    manifest = build_shards(real_data / "digits", Path("out"), workers=2).manifest
    counts = {name: domain.labelled for name, domain in manifest.domains.items()}
    assert counts == {"mnist": 10_000, "mnist_m": 6_000, "usps": 9_298}
    assert manifest.classes == tuple("0123456789")


def test_a_killed_build_continues_and_gives_the_same_bytes():
    draw_domains(Path("in"), {"a": 300, "b": 300})
    words = ["shards", "build", "in", "--out", "out", "--shard-samples", "5", "--workers", "2"]
    with started([sys.executable, "-m", "msda_dist", *words]) as job:
        job.until(lambda: Path("out/.building/a/train-00003.receipt").exists())
        with pytest.raises(InputError, match="Another build"):
            build_shards("in", "out")
        workers = psutil.Process(job.process.pid).children()
        job.process.kill()
        job.wait()
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert len(workers) == 2 and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert not Path("out/manifest.json").exists()
    kept = Path("out/.building/a/train-00003.tar").stat().st_mtime_ns
    build_shards("in", "out", shard_samples=5)
    build_shards("in", "unbroken", shard_samples=5)
    assert Path("out/a/train-00003.tar").stat().st_mtime_ns == kept
    assert contents("out") == contents("unbroken")


def test_added_domains_rewrite_nothing_and_train_as_if_built_at_once(images, shards):
    shutil.copytree(images / "red", "red", ignore=shutil.ignore_patterns("cat"))
    build_shards("red", "out", domain="first", shard_samples=10)
    first = {path: path.stat().st_mtime_ns for path in Path("out/first").iterdir()}
    assert build_shards(images, "out", shard_samples=10).manifest.classes == ("dog", "eel", "cat")
    assert first == {path: path.stat().st_mtime_ns for path in Path("out/first").iterdir()}
    train(tiny("out", "data.sources=blue,green"))
    train(tiny(shards, "run.dir=at_once"))
    assert same_weights("run", "at_once")

    draw_domains(Path("more"), {"later": 6}, ("cat", "ant"))
    build_shards("more", "out")
    assert train(tiny("out", "data.sources=blue,green"))["steps"] == 6  # Still the same run.
    with pytest.raises(InputError, match="holds shards of --size 256"):
        build_shards("more", "out", size=32)


def test_the_census_finds_imbalance_and_the_same_picture_in_another_format(images):
    shutil.copytree(images / "blue", "in/a/train")
    shutil.copytree(images / "red", "in/b")
    Path("in/a/test/cat").mkdir(parents=True)
    for number in (0, 3):
        Image.open(f"in/a/train/cat/{number}.png").save(f"in/a/test/cat/{number}.bmp")
    Image.open("in/a/train/dog/1.png").save("in/b/dog/copy.tif")
    build_shards("in", "out")
    found = shard_stats(open_store("out"))
    assert found["shared_images"] == [
        {"between": ["a", "b"], "count": 1},
        {"between": ["a/test", "a/train"], "count": 2},
    ]
    own = found["domains"]["a"]
    assert (own["count"], own["repeats"], own["imbalance"]) == (33, 2, 1.3)
    assert own["classes"] == {"cat": 13, "dog": 10, "eel": 10}


def test_a_build_ends_cleanly_where_an_open_file_cannot_be_removed(images, monkeypatch):
    """NFS only renames such a file, so its folder is not empty."""

    def unlink(path, *, dir_fd=None, real=os.unlink):
        inode = os.stat(path, dir_fd=dir_fd).st_ino
        if inode not in {Path(each.path).stat().st_ino for each in psutil.Process().open_files()}:
            real(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink)
    build_shards(images, "out")
    assert not list(Path("out").glob(".*"))


def test_copies_of_an_image_with_different_labels_are_named(images):
    shutil.copytree(images, "in")
    shutil.copy("in/red/cat/0.png", "in/red/dog/copy.png")
    Image.open("in/red/cat/3.png").save("in/blue/eel/elsewhere.bmp")
    shutil.copy("in/red/cat/6.png", "in/red/cat/harmless.png")
    (note,) = build_shards("in", "out").notes
    assert note.startswith("2 image(s) have identical copies whose labels differ")
    assert note.splitlines()[1:] == [
        "  in/blue/eel/elsewhere.bmp ('eel') = in/red/cat/3.png ('cat')",
        "  in/red/cat/0.png ('cat') = in/red/dog/copy.png ('dog')",
    ]


@given(st.lists(st.lists(st.integers(0, 9), min_size=1), min_size=1, max_size=10))
def test_shared_images_are_those_of_comparing_every_pair(contents):
    parts = {str(n): {"content": np.array(each)} for n, each in enumerate(contents)}
    assert _overlaps(parts) == [
        {"between": [str(a), str(b)], "count": count}
        for a, b in combinations(range(len(contents)), 2)
        if (count := len({*contents[a]} & {*contents[b]}))
    ]


def test_an_image_that_is_in_600_domains_is_listed_once():
    parts = {str(n): {"content": np.array([0, n + 1])} for n in range(600)}
    assert _overlaps(parts) == [{"between": list(parts), "count": 1}]

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image

from msda_dist.data.build import build_shards
from msda_dist.errors import InputError
from tests.pictures import CLASSES, DOMAINS


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def zip_up(folder, path, prefix=""):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents(folder).items():
            archive.writestr(prefix + name.as_posix(), content)
        archive.writestr("__MACOSX/._x.png", b"junk")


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
    for name in ("a", "b"):
        Path("in/d", name).mkdir(parents=True)
        Image.new("RGB", (400, 200), "red").save(f"in/d/{name}/x.bmp")
    build_shards(Path("in"), Path("out"), size=100)
    samples = list(webdataset.WebDataset("out/d/train-00000.tar", shardshuffle=False))
    assert [Image.open(io.BytesIO(sample["jpg"])).size for sample in samples] == [(200, 100)] * 2
    assert json.loads(Path("out/manifest.json").read_text())["format_version"] == 1


def test_a_build_overwrites_nothing(images, shards):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    with pytest.raises(InputError, match="not an empty folder"):
        build_shards(images, Path("mine"))
    with pytest.raises(InputError, match="already holds shards"):
        build_shards(images, shards)


def test_one_domain_given_as_the_source_is_explained(images):
    with pytest.raises(InputError, match="give the folder above it"):
        build_shards(images / "red", Path("out"))


def test_the_real_digit_zips_are_counted_right(real_data):
    manifest = build_shards(real_data / "digits", Path("out"), workers=2).manifest
    counts = {name: domain.labelled for name, domain in manifest.domains.items()}
    assert counts == {"mnist": 10_000, "mnist_m": 6_000, "usps": 9_298}
    assert manifest.classes == tuple("0123456789")

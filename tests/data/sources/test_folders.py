import shutil
import tarfile
import unicodedata
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.errors import InputError
from tests.pictures import contents, dot, stored

SOURCES = {"a/cat": ("a", "train", "cat"), "a/dog": ("a", "train", "dog")}
TWO_SOURCES = SOURCES | {"b/cat": ("b", "train", "cat")}
SITE = "site", "train", None
LAYOUTS = {
    "splits below domains": {
        "a/Train/cat": ("a", "train", "cat"),
        "a/valid/dog": ("a", "val", "dog"),
        "site/train": SITE,
        "site/test": ("site", "test", None),
    },
    "splits above domains": {
        "train/a/cat": ("a", "train", "cat"),
        "test/a/dog": ("a", "test", "dog"),
        "train/site": SITE,
    },
    "splits below classes": {
        "a/cat/train": SOURCES["a/cat"],
        "a/dog/test": ("a", "test", "dog"),
        "b/cat": ("b", "train", "cat"),
    },
    "train and test as domains": {
        "train/cat": ("train", "train", "cat"),
        "train/dog": ("train", "train", "dog"),
        "test": ("test", "train", None),
    },
    "train as a class": SOURCES | {"a/train": ("a", "train", "train")},
    "a level of images": {"a/images/cat": SOURCES["a/cat"], "a/images/dog": SOURCES["a/dog"]},
    "folders below classes": TWO_SOURCES | {"a/cat/day 1": SOURCES["a/cat"]},
    "a nested target": SOURCES | {"site/2024/camera 1": SITE, "site/2025": SITE},
    "a target by days": TWO_SOURCES | {"site/monday": SITE, "site/friday": SITE},
    "a target in one folder": SOURCES | {"site/photos": SITE},
    "some without labels": SOURCES | {"a/unlabeled": ("a", "train", None)},
}


def lay_out(folders):
    for number, folder in enumerate(folders):
        dot(f"in/{folder}/{number}.png", number)


@pytest.mark.parametrize("packed", [None, "zip", "tar", "gztar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_understood_in_a_folder_or_an_archive(layout, packed):
    lay_out(LAYOUTS[layout])
    for junk in (".git/x/y.png", "a/.thumbs/z.png", "@eaDir/x.png"):
        dot(f"in/{junk}")
    Path("in/README.txt").write_text("Photographs, such as cat.png\nfrom three sites\n")
    Path("in/empty/folder").mkdir(parents=True)
    expected = [(*facts, n) for n, facts in enumerate(LAYOUTS[layout].values())]
    if packed and layout == "train and test as domains":
        expected = [("all", domain, name, n) for domain, _, name, n in expected]
    build_shards(shutil.make_archive("all", packed, "in") if packed else "in", "out")
    assert stored("out") == expected


def test_a_flat_folder_is_a_domain_and_class_folders_are_one_when_told():
    lay_out(["pooled/cat", "pooled/dog", "site", "nested/x/y"])
    build_shards("in/pooled", "out", domain="all sites")
    build_shards("in/site", "out")
    build_shards("in/nested", "out", domain="nested")
    assert [each[:3] for each in stored("out")] == [
        ("all sites", "train", "cat"),
        ("all sites", "train", "dog"),
        SITE,
        ("nested", "train", None),
    ]
    with pytest.raises(InputError, match="cat, dog look like classes"):
        build_shards("in/pooled", "out")


def test_a_folder_beside_splits_is_not_taken_for_a_class():
    lay_out(["a/train/cat", "a/test/cat", "a/extra/cat", "b/cat"])
    with pytest.raises(InputError, match="'extra' beside its splits"):
        build_shards("in", "out")


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_cut_tar_is_refused_even_between_members(images, suffix):
    with tarfile.open(name := f"all.{suffix}", "w:" + suffix[4:]) as archive:
        archive.add(images, "")
    with tarfile.open(name) as archive:
        cut = archive.getmembers()[9].offset
    Path(name).write_bytes(Path(name).read_bytes()[:cut])
    with pytest.raises(InputError, match="not a whole archive"):
        build_shards(name, "out")


def test_spellings_merge_and_near_misses_and_lone_classes_are_reported():
    decomposed = unicodedata.normalize("NFD", "CAFÉ")
    shared = [f"{domain}/{name}" for domain in "ab" for name in ("café", "backpack", "keyboard")]
    lay_out([*shared, f"c/{decomposed}", "c/back_pack", "c/keybord", "c/zebra"])
    built = build_shards("in", "out")
    assert built.manifest.classes == (
        "back_pack",
        "backpack",
        "café",
        "keyboard",
        "keybord",
        "zebra",
    )
    assert [note.rpartition(" ")[2] for note in built.notes[:2]] == [
        "'back_pack=backpack'.", "'keybord=keyboard'."
    ]  # fmt: skip
    assert "Only 'c' has back_pack, keybord, zebra." in built.notes[2]


def test_a_mapping_renames_merges_and_drops(capsys):
    lay_out(["a/cat", "a/0", "b/0", "b/Puppy", "b/junk"])
    Path("names.yaml").write_text("0: cat\npuppy: dog\njunk:\n")
    build = ["shards", "build", "in", "--workers", "1", "--rename", "names.yaml", "--rename"]
    assert main([*build, "a/0=dog", "--out", "out"]) == 0
    assert [each[2] for each in stored("out")] == ["cat", "dog", "cat", "dog", None]
    assert main([*build, "pupy=dog", "--out", "other"]) == 2
    assert "Did you mean 'Puppy'" in capsys.readouterr().err


def test_shards_may_be_built_inside_the_source_and_a_link_may_loop():
    lay_out(SOURCES)
    Path("in/a/cat/up").symlink_to("..")
    build_shards("in", "in/shards")
    before = contents("in/shards")
    assert (build_shards("in", "in/shards").added, len(stored("in/shards"))) == ([], 2)
    assert contents("in/shards") == before

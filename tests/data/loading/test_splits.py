import shutil
from pathlib import Path

import pytest
from webdataset import WebDataset

from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.splits import UNSEEN_CLASS, make_splits
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import open_store


def plan_of(shards, seed=0, oracle=False, **settings):
    return make_splits(
        open_store(str(shards)), DataSettings(**{"target": "red"} | settings), seed, oracle
    )


def ids(*parts):
    return [sample.id for part in parts for sample in part]


@pytest.mark.parametrize(("share", "held"), [(0, 0), (0.2, 6 + 8)])
def test_the_hold_out_and_the_rest_divide_the_sources(shards, share, held):
    splits = plan_of(shards, validation=share)
    assert len(ids(*splits.validation)) == held
    assert sorted(ids(*splits.labelled, *splits.validation)) == list(range(31 + 44))


def test_the_hold_out_follows_the_seed(shards):
    first, again, other = (ids(*plan_of(shards, s, validation=0.2).validation) for s in (0, 0, 1))
    assert first == again != other


def test_the_oracle_is_scored_on_images_that_it_never_saw(shards):
    splits = plan_of(shards, oracle=True)
    assert [part.domain for part in splits.labelled] == ["red"]
    assert len(splits.test) == 5
    assert not set(ids(splits.test)) & set(ids(*splits.labelled, *splits.validation, splits.target))


def test_a_class_that_only_the_target_has_does_not_enter_the_model(images):
    shutil.copytree(images, "in")
    Path("in/red/cat").rename("in/red/ant")
    build_shards(Path("in"), Path("out"))
    splits = plan_of("out")
    assert (splits.classes, splits.label_map) == (("cat", "dog", "eel"), (UNSEEN_CLASS, 0, 1, 2))


def test_official_splits_are_used(images):
    for domain, split, origin in [
        ("a", "train", "blue"), ("a", "val", "red"), ("b", "train", "green"), ("b", "test", "red")
    ]:  # fmt: skip
        shutil.copytree(images / origin, f"in/{domain}/{split}")
    build_shards(Path("in"), Path("out"))
    splits = plan_of("out", target="b")
    assert [*map(len, (*splits.labelled, *splits.validation, splits.target, splits.test))] == [
        31,
        25,
        44,
        25,
    ]


def test_the_whole_protocol_joins_the_targets_splits(images):
    for place, origin in {"a": "blue", "b/train": "green", "b/test": "red"}.items():
        shutil.copytree(images / origin, f"in/{place}")
    build_shards("in", "out")
    splits = plan_of("out", target="b", protocol="whole")
    assert sorted(ids(splits.test)) == sorted(ids(splits.target)) == list(range(31, 100))


@pytest.fixture
def grouped(images):
    """Twelve patients, seen at every site. A fifth of the images have no label."""
    rows = [
        f"{path},{path.parts[-3]},{path.parent.name * (n % 5 > 0)},patient {n % 12}"
        for n, path in enumerate(sorted(images.rglob("*.png")))
    ]
    Path("table.csv").write_text("\n".join(["path,domain,label,group", *rows]))
    build_shards("table.csv", "out", shard_samples=10)
    members = WebDataset([str(p) for p in Path("out").rglob("*.tar")], shardshuffle=False).decode()
    by_key = {member["__key__"]: member for member in members}
    return lambda *parts: [
        by_key[f"{s.shard.path.removesuffix('.tar')}-{s.row:06d}"] for part in parts for s in part
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_group_stays_on_one_side_and_only_labelled_images_are_trained_on(grouped, seed):
    def groups(*parts):
        return {member["json"]["group"] for member in grouped(*parts)}

    splits = plan_of("out", seed, validation=0.2)
    assert 12 <= len(ids(*splits.validation)) <= 24
    assert groups(*splits.labelled).isdisjoint(groups(*splits.validation))
    assert ["cls" in member for member in grouped(*splits.labelled, *splits.validation)] == [
        True
    ] * 60
    oracle = plan_of("out", seed, oracle=True)
    assert groups(oracle.test) and groups(oracle.test).isdisjoint(groups(*oracle.labelled))

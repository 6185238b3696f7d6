import shutil
from pathlib import Path

import pytest

from msda_dist.data.build import build_shards
from msda_dist.data.plan import UNSEEN_CLASS, make_plan
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import open_store


def plan_of(shards, seed=0, oracle=False, **settings):
    manifest = open_store(str(shards)).manifest
    return make_plan(manifest, DataSettings(**{"target": "red"} | settings), seed, oracle)


def ids(*parts):
    return [sample.id for part in parts for sample in part]


@pytest.mark.parametrize(("share", "held"), [(0, 0), (0.2, 6 + 8)])
def test_the_hold_out_and_the_rest_divide_the_sources(shards, share, held):
    plan = plan_of(shards, validation=share)
    assert len(ids(*plan.validation)) == held
    assert sorted(ids(*plan.labelled, *plan.validation)) == list(range(31 + 44))


def test_the_hold_out_follows_the_seed(shards):
    first, again, other = (ids(*plan_of(shards, s, validation=0.2).validation) for s in (0, 0, 1))
    assert first == again != other


def test_the_oracle_is_scored_on_images_that_it_never_saw(shards):
    plan = plan_of(shards, oracle=True)
    assert [part.domain for part in plan.labelled] == ["red"]
    assert len(plan.test) == 5
    assert not set(ids(plan.test)) & set(ids(*plan.labelled, *plan.validation, plan.target))


def test_a_class_that_only_the_target_has_does_not_enter_the_model(images):
    shutil.copytree(images, "in")
    Path("in/red/cat").rename("in/red/ant")
    build_shards(Path("in"), Path("out"))
    plan = plan_of("out")
    assert (plan.classes, plan.label_map) == (("cat", "dog", "eel"), (UNSEEN_CLASS, 0, 1, 2))


def test_official_splits_are_used(images):
    for domain, split, origin in [
        ("a", "train", "blue"), ("a", "val", "red"), ("b", "train", "green"), ("b", "test", "red")
    ]:  # fmt: skip
        shutil.copytree(images / origin, f"in/{domain}/{split}")
    build_shards(Path("in"), Path("out"))
    plan = plan_of("out", target="b")
    assert [*map(len, (*plan.labelled, *plan.validation, plan.target, plan.test))] == [
        31,
        25,
        44,
        25,
    ]

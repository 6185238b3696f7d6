"""A pass for each source: where it runs, where it gives way, and where it is refused."""

import pytest
import torch

from msda_dist.config.resolving import config_from_words
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.preparation import prepare
from tests.jobs import ALONE, advance, learner_for, same_weights, tiny, train
from tests.released.storing import stop

GHOST = "model.norm=ghost", "model.ghost_groups=3"


@pytest.mark.parametrize(
    ("more", "sizes"),
    [
        ([], [6, 6]),
        (["data.source_batch=15", *GHOST], [9, 6]),
        (["data.source_batch=13", "data.lanes=1"], [7, 6]),
        (["model.norm=frozen"], [12]),
    ],
)
def test_each_pass_holds_one_source_in_every_group(shards, more, sizes):
    learner = learner_for(tiny(shards, "method.name=m3sda", "data.sampling=equal", *more))
    method, passes = learner.method, []
    method.backbone.register_forward_pre_hook(lambda _, given: passes.append(given[1]))
    for step in range(3):
        passes.clear()
        source = learner.batch(step, learner.loader.load(step)).source
        advance(learner, [step])
        domain_of = dict(zip(source.views["weak"].keys.tolist(), source.domains, strict=True))
        assert list(map(len, passes[:-1])) == sizes
        for keys in passes[:-1] if len(sizes) > 1 else ():
            for group in keys.chunk(method.ghost_groups_):
                assert len({int(domain_of[key]) for key in group.tolist()}) == 1


@pytest.mark.parametrize("name", ["m3sda", "m3sda_beta", "dael", "ltc_msda"])
@pytest.mark.parametrize(
    ("more", "need"),
    [
        ([], "data.sampling=equal"),
        (["data.sampling=equal", "data.source_batch=9", *GHOST], "source_batch of 12 or more"),
    ],
)
def test_a_default_that_does_not_fit_gives_way_and_a_typed_value_is_refused(
    shards, name, more, need
):
    words = tiny(shards, f"method.name={name}", *more)
    prepared = prepare(config_from_words(words), ALONE)
    assert prepared.config.method.passes == prepared.method.options.passes == "separate"
    assert need in prepared.notes[0]
    with pytest.raises(InputError, match=need):
        prepare(config_from_words([*words, "method.passes=per_domain"]), ALONE)


def test_a_run_keeps_the_passes_that_it_began_with(shards):
    words = tiny(shards, "method.name=dael")
    train([*words, "run.dir=whole"])
    stop(config_from_words(words))
    assert train(words)["resumed_from_step"] == 4
    assert same_weights("run", "whole")

    equal = "data.sampling=equal", "model.norm=sync", "data.target_batch=12"
    config, many = config_from_words([*words, *equal]), World(0, 12, torch.device("cpu"))
    with pytest.raises(InputError, match=r"began with method\.passes=per_domain"):
        prepare(config, many, has_begun=True)


def test_with_equal_rows_an_epoch_ends_with_the_smallest_source(shards):
    words = tiny(shards, "train.steps=null", "train.epochs=12", "data.sampling=equal")
    prepared = prepare(config_from_words(words), ALONE)
    small, large = sorted(map(len, prepared.splits.labelled))
    assert prepared.steps == 2 * small < small + large

"""A recipe's ghost groups are fitted to a new run, and kept by one that has begun."""

import json
from pathlib import Path

import pytest
import torch

from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job import training
from msda_dist.job.preparation import prepare
from msda_dist.job.resuming import find_started_run
from tests.jobs import finish, result_of, tiny, torchrun, train
from tests.released.storing import stop
from tests.specs import planned, write_spec


def words_of(shards, recipe, batches, *more):
    own = [w for w in tiny(shards) if not w.startswith("run.dir") and "_batch" not in w]
    sizes = zip(("source", "target"), batches, strict=False)
    return [recipe, *own, *(f"data.{side}_batch={size}" for side, size in sizes), *more]


def on(ranks):
    return World(0, ranks, torch.device("cpu"))


@pytest.mark.parametrize(
    ("recipe", "batches", "ranks", "more", "expected"),
    [
        ("domainnet", (), 1, [], 8),
        ("domainnet", (), 8, [], 8),
        ("domainnet", (), 3, [], 6),
        ("domainnet", (), 6, [], 6),
        ("domainnet", (), 12, [], 12),
        ("domainnet", (), 16, [], 16),
        ("domainnet", (), 8, ["engine.micro_batches=2"], 16),
        ("minidomainnet", (), 16, [], 16),
        ("minidomainnet", (), 64, ["method.name=cmss", "method.manager=small_cnn"], 64),
        ("domainnet", (30, 6), 1, [], 1),
        ("domainnet", (30, 6), 3, [], 3),
        ("domainnet", (30, 6), 6, [], "sync"),
        ("domainnet", (30, 6), 1, ["method.name=source_only"], 3),
        ("minidomainnet", (120, 24), 8, [], 8),
        ("minidomainnet", (120, 24), 3, [], 3),
        ("domainnet", (120, 24), 12, [], 12),
        ("domainnet", (120, 24), 24, [], "sync"),
    ],
)
def test_commands_from_before_the_groups_still_start(
    shards, recipe, batches, ranks, more, expected
):
    prepared = prepare(config_from_words(words_of(shards, recipe, batches, *more)), on(ranks))
    model = prepared.config.model
    assert (model.ghost_groups if model.norm == "ghost" else model.norm) == expected
    assert [note.endswith(f"={expected}.") for note in prepared.notes] == [True] * (expected != 8)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("model.ghost_groups=8", "Set it to one of: 1, 2, 3"),
        ("engine.micro_batches=4", r"Lower engine\.micro_batches"),
    ],
)
def test_what_the_user_typed_is_refused_and_not_changed(shards, word, expected):
    with pytest.raises(InputError, match=expected):
        train(words_of(shards, "domainnet", (30, 6), word))


@pytest.mark.parametrize("place", [[], ["run.dir=run"]])
def test_a_run_keeps_its_groups_on_other_ranks_or_names_those_that_work(shards, capsys, place):
    words = words_of(shards, "domainnet", (36, 18), *place)
    stop(config := config_from_words(words))
    assert "so this run has model.ghost_groups=2." in capsys.readouterr().out
    (folder,) = (path.parent for path in Path().rglob("run.json"))
    for given in config, config_from_words([str(folder / "config.yaml"), *place]):
        earlier = find_started_run(given)
        assert training._prepared(given, earlier, on(2)).config.model.ghost_groups == 2
        for ranks in 3, 4:
            with pytest.raises(InputError, match=r"numbers of ranks: 1, 2\. "):
                training._prepared(given, earlier, on(ranks))
    assert training.run(config).folder == folder.resolve()
    assert (result_of(folder)["resumed_from_step"], result_of(folder)["ghost_groups"]) == (4, 2)


@pytest.mark.slow
def test_a_run_that_three_ranks_began_continues_on_one_with_their_groups(shards):
    words = words_of(shards, "domainnet", (30, 6), "run.checkpoint_every=4")
    assert finish(torchrun(3, words)).count("model.ghost_groups=3") == 1
    (folder,) = Path("runs").iterdir()
    (folder / "result.json").unlink()
    assert train(words)["ghost_groups"] == 3
    assert result_of(folder)["resumed_from_step"]
    assert json.loads((folder / "run.json").read_text())["config"]["model.ghost_groups"] == 3


def test_a_study_is_fitted_and_its_trials_names_do_not_depend_on_the_ranks(shards, capsys):
    spec = write_spec(shards, recipe="domainnet", methods=["cmsda"])
    _, study = planned(spec, "resources.ranks=3")
    assert study.rows == planned(spec)[1].rows
    assert main(["tune", spec, "--dry-run", "resources.ranks=3"]) == 0
    plan = capsys.readouterr().out
    assert "model.ghost_groups=3" in plan and "1 to run" in plan
    with pytest.raises(InputError, match="does not fit"):
        planned(spec, "model.ghost_groups=8")

"""From a study file to trials. Ray does not start here."""

import re
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msda_dist.cli import main
from msda_dist.errors import InputError, Outage
from msda_dist.studies import tuning
from msda_dist.studies.cluster import check_address, describe, trial_resources, wait_for_workers
from msda_dist.studies.folder import Candidate
from msda_dist.studies.planning import Planner
from msda_dist.studies.search import draw, values_at
from msda_dist.studies.spec import Range, Resources, Search, read_spec, shipped
from tests.jobs import WITHOUT_NAMES, free_port, tiny
from tests.specs import planned, write_spec

RATES = {"optim.lr": {"low": 0.001, "high": 0.1, "log": True}}


def names(study):
    return {trial.name for _, _, trial in study.trials()}


def test_a_grid_is_crossed_with_targets_seeds_and_the_methods_that_have_its_keys(shards):
    grid = {"optim.lr": [0.01, 0.02], "method.threshold": [0.5, 0.9]}
    spec = write_spec(shards, methods=["dann", "cmsda"], targets="all", seeds=[3, 4], grid=grid)
    planner, study = planned(spec)
    configs = [planner.configs[name].public() for name in names(study)]
    keys = "method.name", "method.threshold", "optim.lr", "data.target", "train.seed"
    assert len(configs) == 36
    assert {tuple(map(config.get, keys)) for config in configs} == {
        (*method, rate, target, seed)
        for method in (("dann", None), ("cmsda", 0.5), ("cmsda", 0.9))
        for rate in (0.01, 0.02)
        for target in ("blue", "green", "red")
        for seed in (3, 4)
    }
    assert not Path("study").exists()


def test_sensitivity_moves_one_key_at_a_time_and_runs_the_centre_once(shards):
    axes = {"optim.lr": [0.01, 0.02], "optim.momentum": [0.5, 0.9]}
    (row,) = planned(write_spec(shards, sensitivity=axes))[1].rows
    found = [tuple(each.values.values()) for each in row.candidates]
    assert found == [(0.02, 0.9), (0.01, 0.9), (0.02, 0.5)]


def test_each_method_searches_its_own_space_with_as_many_trials(shards):
    own = {
        "dann": {"space": {"method.adversarial_weight": {"low": 0.1, "high": 1}}},
        "cmsda": {"space": {"method.mix": ["none", "mixup"]}},
    }
    spec = write_spec(shards, methods=list(own), space=RATES, per_method=own, search={"trials": 5})
    for row in planned(spec)[1].rows:
        assert len({str(each) for each in row.candidates}) == 5
        assert row.candidates[0].values.keys() == {"optim.lr", *own[row.method]["space"]}


@pytest.mark.parametrize(
    ("design", "more"),
    [
        ({"grid": {"optim.lr": [0.01, 0.02]}}, "grid.optim.lr=0.005,0.01,0.02"),
        ({"grid": {"optim.lr": [0.01, 0.02]}}, "seeds=1,0"),
        ({"space": RATES, "search": {"trials": 2}}, "search.trials=3"),
    ],
)
def test_a_larger_study_keeps_the_trials_of_the_smaller(shards, design, more):
    spec = write_spec(shards, **design)
    assert names(planned(spec)[1]) < names(planned(spec, more, "run.log_every=2")[1])
    assert not names(planned(spec)[1]) & names(planned(spec, "train.steps=7")[1])


def test_a_file_saved_on_windows_gives_the_same_trials(shards):
    spec = write_spec(shards, grid={"optim.lr": [0.001]})
    text = Path(spec).read_text().replace("0.001", "1e-3").replace("\n", "\r\n")
    Path("saved.yaml").write_bytes(text.encode("utf-8-sig"))
    assert names(planned("saved.yaml")[1]) == names(planned(spec)[1])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"seed": [0]}, "Did you mean 'seeds'?"),
        ({"optim": {"lr": 1}}, "Config keys go under `settings:`."),
        ({"grid": {"optim.lrr": [1]}}, "Did you mean 'optim.lr'?"),
        ({"grid": {"optim.lr": [0.1, -1]}}, "optim.lr"),
        ({"grid": {"train.seed": [0, 1]}}, "through `seeds:`"),
        ({"grid": {"model.backbone": ["small_cnn", "smal_cnn"]}}, "small_cnn"),
        ({"space": {"optim.lr": {"low": 1, "high": 0.1}}}, "low must be below high"),
        ({"space": {"optim.momentum": {"low": 0, "high": 1.001}}}, "optim.momentum"),
        ({"space": RATES, "grid": {"optim.clip": [1]}}, "has both"),
        ({"space": RATES, "search": {"asha": True}}, "Set run.snapshots=2"),
        ({"space": RATES, "search": {"algorithm": "optuna"}, "select": "ensv"}, "cannot steer"),
        ({"methods": ["cmsdaa"]}, "Did you mean 'cmsda'?"),
        ({"targets": ["red", "gren"]}, "Did you mean 'green'?"),
        ({"select": "accuracy"}, "'oracle'"),
        ({"baseline": "dann"}, "baseline"),
        ({"resources": {"ranks": 5}}, "5 ranks"),
        ({"resources": {"ranks": 2, "gpus": 0.5}}, "only a trial of one rank"),
        ({"seeds": list(range(200)), "grid": {"train.steps": list(range(1, 200))}}, "the limit"),
        ({"format_version": 2}, "version"),
    ],
)
def test_a_slip_anywhere_in_a_study_is_found_before_it_starts(
    shards, capsys, monkeypatch, keys, expected
):
    monkeypatch.delattr(tuning, "_sweep")
    assert main(["tune", write_spec(shards, **keys), "--out", "study"]) == 2
    assert expected in capsys.readouterr().err
    assert not Path("study").exists()


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_study_runs_small_by_overrides(shards, tower, name):
    small = [word for word in tiny(shards, "seeds=0") if not word.startswith("run.dir")]
    if "siglip" in name:
        small.append(f"model.backbone={tower}")
    planner = Planner(*read_spec(name, [*small, "data.source_batch=16", "model.pretrained=false"]))
    study = planner.study(name, None)
    assert len(names(study)) > 2 and study.select != "oracle"
    if planner.spec.recipe == name != "demo" and "siglip" not in name:
        assert {row.method for row in study.rows} == set(WITHOUT_NAMES)


def test_a_dry_run_lists_the_trials_with_their_cost_and_writes_nothing(shards, capsys):
    spec = write_spec(shards, grid={"train.steps": [10_000, 1_000_000]})
    assert main(["tune", spec, "--out", "study", "--dry-run"]) == 0
    out = capsys.readouterr().out
    short, long = map(float, re.findall(r",000 +\| *~([\d.]+) +\|\n", out))
    assert long > 5 * short > 0
    assert re.search(r"2 to run.*hours.*memory +~[\d.]+ GB.*disk +~[\d.]+ MB", out, re.DOTALL)
    assert not Path("study").exists()


@given(st.floats(1e-6, 10), st.floats(1.5, 1e3), st.booleans(), st.integers(0, 99))
def test_a_drawn_value_lies_in_its_range(low, ratio, log, seed):
    space = {"a": Range(low=low, high=low * ratio, log=log), "b": ["x", None]}
    values = values_at(space, draw(space, Search(seed=seed), [], []))
    assert low * 0.99999 <= values["a"] <= low * ratio * 1.00001 and values["b"] in space["b"]


def test_optuna_closes_in_on_the_best_score_and_a_random_search_does_not():
    def late_error(algorithm):
        space, earlier = {"x": Range(low=0, high=1)}, []
        for _ in range(40):
            scores = [-abs(each.point["x"] - 0.8) for each in earlier]
            point = draw(space, Search(algorithm=algorithm, trials=40), earlier, scores)
            earlier.append(Candidate(values={}, trials=[], point=point))
        return -sum(scores[-20:]) / 20

    assert late_error("optuna") < 0.6 * late_error("random")


def test_a_trial_gets_its_share_of_a_node_and_one_that_no_node_can_hold_is_an_error():
    nodes = [{"CPU": 2}, {"CPU": 16, "GPU": 2}, {"CPU": 16, "GPU": 2}]
    share = trial_resources(Resources(gpus=0.25), "auto", nodes, None)
    assert (share.cpus, share.gpus) == (2, 0.25)
    assert trial_resources(Resources(ranks=2), "auto", nodes, None).gpus == 1
    assert trial_resources(Resources(), "cpu", nodes, None).gpus == 0
    with pytest.raises(InputError, match="4 GPUs on one node"):
        trial_resources(Resources(ranks=4), "auto", nodes, None)
    with pytest.raises(InputError, match="1 GPUs on one node"):
        trial_resources(Resources(), "cuda", nodes[:1], None)


def test_an_address_where_no_cluster_answers_is_an_error_at_once():
    with pytest.raises(Outage, match="No Ray head answers"):
        check_address(f"127.0.0.1:{free_port()}")


def test_a_head_without_cpus_changes_no_trial_and_cpus_are_never_a_silent_choice():
    head, worker, wanted = {"GPU": 8}, {"CPU": 32, "GPU": 8}, Resources()
    assert trial_resources(wanted, "auto", [head, worker], None).cpus == 4
    for device, is_warned in ("auto", True), ("cpu", False):
        nodes = [head, {"CPU": 4}]
        text = describe(trial_resources(wanted, device, nodes, None), wanted, device, nodes)
        assert "1 CPU(s) and 0 GPU(s)" in text and ("Warning" in text) == is_warned

    nodes, said = [head, {"CPU": 4}], []

    def say(text):
        said.append(text)
        nodes.append(worker)

    assert worker in wait_for_workers(nodes.copy, wanted, "cuda", threading.Event(), say)
    assert said == ["Waiting up to 30 minutes for a node with a GPU to join."]


def test_a_slow_start_of_ray_is_a_message(monkeypatch):
    from msda_dist.studies import ray_tune

    def time_out(*_, **__):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray_tune.ray, "init", time_out)
    with pytest.raises(Outage, match=r"did not start.*timed out"), ray_tune.connected(None):
        pass

"""What a study says as it runs, which trials it runs again, and the seeds that it remembers."""

import json
from pathlib import Path
from threading import Event

import pytest

from msda_dist.runs.folder import FAILURE, RunFolder
from msda_dist.studies.folder import StudyFolder
from msda_dist.studies.progress import StudyProgress
from msda_dist.studies.ray_tune import Asha
from msda_dist.studies.sweep import Sweep
from msda_dist.studies.tuning import plan_study
from tests.specs import invented, planned, write_spec

COLLAPSE = {"kind": "collapsed", "reason": "One class.", "step": 3, "stop_on": "collapse"}


def log(folder, step, **values):
    with (folder / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": step, **values}) + "\n")


def sweep_of(spec, *words, say=print):
    return Sweep(*planned(spec, *words), StudyFolder(Path("study").resolve()), Asha, Event(), say)


def jobs_of(sweep):
    return [job for n in range(20) if (job := sweep.next_job(str(n)))]


def test_the_time_left_follows_each_rows_speed_and_the_number_of_workers(shards):
    spec = write_spec(shards, methods=["source_only", "dann"], seeds=[0, 1, 2])
    folder = invented(spec, lambda *_: None, "train.steps=100").folder
    (planner, study), said, now = planned(spec, "train.steps=100"), [], 0
    progress = StudyProgress(planner, study, folder, set(), said.append, lambda: now)
    fast, slow = ((row, row.candidates[0], row.candidates[0].trials[:1]) for row in study.rows)
    log(folder.of(slow[2][0]), 50)  # It resumes halfway.
    progress.report("fast", *fast)
    progress.report("slow", *slow)
    assert progress.summary() == "0 of 6 trials done"

    now = 600
    log(folder.of(fast[2][0]), 100, loss=1)
    log(folder.of(slow[2][0]), 75, **{"loss": 0.5, "score/infomax": 1.25})
    progress.report("slow", *slow)
    progress.report("fast", *fast)
    progress.end(fast[2])
    # Two trials of 10 minutes and 2.25 of 40 are left for two workers.
    assert progress.summary() == "1 of 6 trials done, about 55 min left"
    assert "dann, to red, seed 0: step 75 of 100, loss 0.500, infomax 1.250" in said[0]


def test_a_trial_ends_with_the_count_and_its_scores(shards):
    spec, said = write_spec(shards, seeds=[0, 1]), []
    invented(spec, lambda *_: None)
    sweep = sweep_of(spec, say=said.append)
    (first,), (second,) = jobs_of(sweep)
    result = {"target": {"accuracy": 0.625}, "scores": {"infomax": 1.5}}
    RunFolder(Path("study/trials", first.name)).write("result.json", result)
    RunFolder(Path("study/trials", second.name)).write(FAILURE, COLLAPSE)
    sweep.should_continue("0", {"ended": first.name})
    sweep.should_continue("1", {"ended": second.name})
    assert said == [
        "[1 of 2 trials done] source_only, to red, seed 0: infomax 1.500, target accuracy 62.5%",
        "[2 of 2 trials done] source_only, to red, seed 1: COLLAPSED. One class.",
    ]


def test_new_studies_have_guards_and_earlier_ones_keep_none(shards):
    def guards(*words):
        ((trial,),) = jobs_of(sweep_of(spec, *words))
        return list(trial.values["run.stop_on"])

    invented(spec := write_spec(shards), lambda *_: None)
    assert guards() == ["divergence", "collapse"] and guards("run.stop_on=[]") == []
    stored = json.loads(Path("study/study.json").read_text())
    del stored["guarded"]
    Path("study/study.json").write_text(json.dumps(stored))
    assert guards() == [] and guards("run.stop_on=collapse") == ["collapse"]


@pytest.mark.parametrize("is_search", [False, True])
def test_a_trial_that_a_guard_stopped_runs_again_only_without_that_guard(shards, is_search):
    def seeds_to_run(*words):
        return [
            trial.values["train.seed"] for job in jobs_of(sweep_of(spec, *words)) for trial in job
        ]

    keys = {"space": {"optim.lr": [0.1]}, "search": {"trials": 1}} if is_search else {}
    results = invented(spec := write_spec(shards, seeds=[0, 1], **keys), lambda *_: None)
    first = RunFolder(results.folder.of(next(results.study.trials())[2]))
    first.write(FAILURE, COLLAPSE)
    assert seeds_to_run() == ([] if is_search else [1])
    assert seeds_to_run("run.stop_on=divergence") == [0, 1]
    first.write(FAILURE, {"kind": "failed", "reason": "Out of memory."})
    assert seeds_to_run() == [0, 1]


def test_seeds_that_a_command_added_stay_until_another_list_is_typed(shards):
    def start(*words):
        return invented(spec, lambda *_: (0.5, 0.5), *words).study.seeds

    spec = write_spec(shards, seeds=[0, 1])
    assert [start("seeds=0,1,2"), start(), start()] == [[0, 1, 2]] * 3
    assert "an earlier command added 2" in planned(spec)[0].notes[0]
    assert "Add seeds=0,1,2,3 to include them" in planned(spec, "seeds=3")[0].notes[-1]
    spec = write_spec(shards, seeds=[1, 5])
    assert start() == [1, 5, 2]
    assert [start("seeds=1"), start()] == [[1], [1, 5]]
    spec = write_spec(shards)
    assert [start("train.seed=4"), start()] == [[4], [0, 4]]


def test_a_papers_seeds_do_not_replace_those_that_were_added(shards):
    spec, folder = write_spec(shards), StudyFolder(Path.cwd() / "study")
    folder.path.mkdir()
    folder.write(plan_study(spec, ["seeds=0,1,2,9"], folder, as_in="cmsda")[1])
    assert plan_study(spec, [], folder, as_in="cmsda")[1].seeds == [0, 1, 2, 9]

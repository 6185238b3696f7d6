"""Which candidate wins, and how those that cannot are marked. The runs' files are invented."""

import csv
import json
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient

from msda_dist.cli import main
from msda_dist.config.resolving import replaced
from msda_dist.job import training
from msda_dist.reports import study as study_report
from msda_dist.reports.formats import as_csv, as_latex, as_markdown
from msda_dist.reports.study_table import study_table
from msda_dist.runs import snapshots
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.health import find_fault
from msda_dist.runs.reader import RunReader
from msda_dist.studies import selection
from msda_dist.studies.mlflow_mirror import StudyMirror
from msda_dist.studies.outcome import winner_in_words
from msda_dist.studies.planning import trial_settings
from msda_dist.studies.ray_tune import Asha
from msda_dist.studies.sweep import Sweep
from msda_dist.studies.tuning import write_best
from tests.specs import findings_of, invented, planned, trained, write_spec

LABELS = np.arange(200) % 10
CLASSES = list("abcdefghij")
RULES = "auto", "source_validation", "infomax", "bnm", "class_ami", "ensv", "oracle"
THRESHOLDS = {"method.threshold": [0.3, 0.9, 0.95]}


def mostly_right(seed):
    random = np.random.default_rng(seed)
    return np.where(random.random(200) < 0.8, LABELS, random.integers(0, 10, 200))


def write_snapshot(folder, target, source=LABELS, sureness=0.4, step=6, spread=1.0):
    answers = np.concatenate([source, target])
    probabilities = sureness * np.eye(10, dtype=np.float32)[answers] + (1 - sureness) / 10
    features = 1 + spread * np.random.default_rng(0).random((400, 8))
    rows = {"ids": np.arange(400), "domains": np.arange(400) // 200, "labels": np.tile(LABELS, 2)}
    rows |= {"probabilities": probabilities, "features": features.astype(np.float16)}
    folder.mkdir(parents=True, exist_ok=True)
    snapshots.write(folder / "snapshots", snapshots.Snapshot(step, ["s", "t"], CLASSES, rows))
    return snapshots.stored(folder / "snapshots")[-1]


def write_run(folder, target=LABELS, score=0.5, loss=0.5, result=(), **snapshot):
    write_snapshot(folder, target, **snapshot)
    scores = dict.fromkeys(("source_validation", "infomax", "bnm", "class_ami"), score)
    fields = {"steps": 6, "target": {"accuracy": score}, "scores": scores, "warnings": []}
    RunFolder(folder).write("result.json", fields | dict(result))
    RunFolder(folder).write("model.json", {"classes": CLASSES})
    line = {"step": 6, "time": 0, "loss/classification": loss}
    (folder / "metrics.jsonl").write_text(json.dumps(line) + "\n")
    return RunReader(folder)


def study_of(spec, runs, *words):
    """`runs` has the arguments of `write_run` for each trial in turn."""
    results = invented(spec, lambda *_: None, *words)
    for (_, _, trial), run in zip(results.study.trials(), runs, strict=True):
        write_run(results.folder.of(trial), **run)
    return findings_of()


EARLY = "At step 2: Predictions on the target have collapsed to about 1.2 of 10 classes."
WEIGHTS = "At step 2: CMSS's weights have collapsed onto a few samples."
ENDS = {
    "one class": ({"target": LABELS * 0}, "collapsed"),
    "four classes, also on the sources": (
        {"target": LABELS % 4, "source": LABELS % 6},
        "collapsed",
    ),
    "one point": ({"spread": 1e-3}, "collapsed"),
    "a warning at the end": ({"result": {"warnings": [EARLY.replace("2:", "6:")]}}, "collapsed"),
    "source weights": ({"result": {"warnings": [WEIGHTS]}}, "collapsed"),
    "one class after a refit": (
        {"result": {"refit": "a", "scores": {"class_ami": 0}}},
        "collapsed",
    ),
    "outputs of NaN": ({"sureness": np.nan}, "diverged"),
    "no finite score": ({"result": {"scores": {"source_validation": 0.9}}}, "diverged"),
    "a loss that exploded": ({"loss": 3e4}, "diverged"),
    "an early collapse that passed": ({"result": {"warnings": [EARLY]}}, None),
    "a target that has four classes": ({"target": LABELS % 4}, None),
    "a head that a refit replaced": ({"target": LABELS * 0, "result": {"refit": "a"}}, None),
}


@pytest.mark.parametrize("name", ENDS)
def test_a_bad_end_is_told_from_a_sound_one(name):
    arguments, kind = ENDS[name]
    fault = find_fault(write_run(Path("run"), **arguments))
    assert (fault and fault.kind) == kind


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", ["four classes, also on the sources", "outputs of NaN"])
def test_under_no_score_does_a_candidate_with_one_bad_trial_win(shards, rule, name):
    spec = write_spec(shards, methods=["cmsda"], grid=THRESHOLDS, seeds=[0, 1], select=rule)
    runs = [{"score": 0.9}, {"score": 0.9} | ENDS[name][0], *[{"score": 0.6}] * 2, {}, {}]
    ((_, winner),) = study_of(spec, runs).ranking()
    assert winner.values == {"method.threshold": 0.9}


@pytest.mark.parametrize(("target", "is_said"), [(LABELS * 0, True), (LABELS, False)])
def test_the_caption_says_when_a_collapse_leaves_source_accuracy_to_choose(shards, target, is_said):
    spec = write_spec(shards, methods=["cmsda"], grid=THRESHOLDS)
    table = study_table(study_of(spec, [{"target": target}, {"score": 0.6}, {}]))
    for text in as_markdown(table), as_latex(table):
        assert ("only two can win, so source accuracy alone chose" in text) == is_said


def test_every_output_marks_a_collapsed_candidate(shards, capsys, monkeypatch):
    spec = write_spec(shards, methods=["source_only", "cmsda"], grid=THRESHOLDS)
    collapsed = {"target": LABELS * 0, "score": 0.9}
    results = study_of(spec, [collapsed, collapsed, {"score": 0.6}, {}])
    table = study_table(results)
    for text in as_markdown(table), as_latex(table):
        assert "90.0 (collapsed)" in text and "collapsed on red with seed 0" in text
    assert r"\textbf{90" not in as_latex(table)
    rows = {row["method"]: row for row in csv.DictReader(as_csv(table).splitlines())}
    assert rows["source_only"]["fault"] == "collapsed" and not rows["cmsda"]["fault"]
    assert rows["cmsda"]["cannot_win"].startswith("method.threshold=0.3: collapsed")

    monkeypatch.setattr(study_report, "_provenance", lambda results: [])
    assert main(["tune", spec, "--out", "study"]) == 0
    best = Path("study/best.yaml").read_text()
    for text in capsys.readouterr().out, best:
        assert "Cannot win: cmsda, method.threshold=0.3: collapsed on red" in text
        assert "method.threshold=0.9, with the highest combined score (0.600)" in text
    assert yaml.safe_load(best)["method"]["threshold"] == 0.9
    assert "per_method" not in yaml.safe_load(best)
    assert "2 collapsed, 2 finished" in Path("study/report.html").read_text()
    trials = csv.DictReader(Path("study/tables/trials.csv").read_text().splitlines())
    assert [float(trial["accuracy"]) for trial in trials] == [0.9, 0.9, 0.6, 0.5]


def test_a_study_of_collapsed_trials_has_no_winner(shards):
    spec = write_spec(shards, grid={"optim.lr": [1, 2]})
    results = study_of(spec, [{"target": LABELS * 0}] * 2)
    write_best(planned(spec)[0], results)
    assert not Path("study/best.yaml").exists()
    assert "no winner" in winner_in_words(results)[0]
    assert study_table(results).rows[0].cells[0].text() == "collapsed"


def test_real_runs_that_collapse_or_fail_are_marked_in_mlflow_and_by_results(shards, capsys):
    settings = {"train.steps": 40}
    grid = {"optim.weight_decay": [0.0, 20.0, 0.5]}  # The second shrinks every weight to nothing.
    spec = write_spec(shards, grid=grid, settings=settings)
    results, (planner, _) = invented(spec, lambda *_: None), planned(spec)
    *sound, failed = (trial for _, _, trial in results.study.trials())
    for trial in sound:
        training.run(
            replaced(planner.configs[trial.name], {"run.dir": str(results.folder.of(trial))})
        )
    (results.folder.of(failed) / "failure.txt").write_text("Out of memory.")

    uri = f"sqlite:///{Path('mlflow.db').resolve()}"
    StudyMirror(results.folder.path, uri).sync(ended=True)
    client = MlflowClient(uri)
    runs = client.search_runs(
        [client.get_experiment_by_name(results.study.experiment).experiment_id]
    )
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    by_status = {run.data.tags["msda.status"]: run for run in runs if run is not parent}
    assert by_status.keys() == {"finished", "collapsed", "failed"}
    assert by_status["collapsed"].info.run_name == "[collapsed] optim.weight_decay=20"
    assert by_status["failed"].info.status == "FAILED"
    assert parent.data.tags["msda.winner"] == "source_only optim.weight_decay=0"
    capsys.readouterr()
    assert main(["results", "study"]) == 0
    assert capsys.readouterr().out.count("(collapsed)") == 1


def test_the_default_passes_over_a_setting_that_is_sure_and_wrong(shards):
    """It has merged classes, which raises InfoMax and ClassAMI, and it outweighs the others."""
    sure = {"source_validation": 0.91, "infomax": 0.8, "class_ami": 0.43}
    sound = {"source_validation": 0.94, "infomax": 0.73, "class_ami": 0.39}
    runs = [{"target": LABELS % 6, "sureness": 0.99, "result": {"scores": sure}}]
    runs += [{"target": mostly_right(seed), "result": {"scores": sound}} for seed in (0, 1)]
    spec = write_spec(shards, methods=["cmsda"], grid=THRESHOLDS)

    def chosen(runs, *words):
        return study_of(spec, runs, *words).ranking()[0].candidate.values["method.threshold"]

    assert [chosen(runs, f"select={rule}") for rule in ("infomax", "ensv")] == [0.3, 0.3]
    assert chosen(runs, "select=auto") != 0.3
    assert chosen(runs[:2], "select=auto", "grid.method.threshold=0.3,0.9") == 0.9


def test_without_a_hold_out_the_snapshots_source_images_stand_in(shards):
    scores = {"scores": {"infomax": 0.5, "class_ami": 0.4}}
    runs = [{"source": mostly_right(0), "result": scores}, {"result": scores}]
    results = study_of(write_spec(shards, grid={"optim.lr": [0.1, 0.2]}), runs)
    assert results.ranking()[0].candidate.values == {"optim.lr": 0.2}


def test_the_line_of_a_winner_names_its_score_and_a_row_that_the_labels_prefer(shards):
    outcomes = {"source_only": (0.61, 1.25), "cmsda": (0.69, 1.1)}
    results = invented(write_spec(shards, methods=list(outcomes)), lambda m, *_: outcomes[m])
    assert winner_in_words(results) == [
        "The winner is source_only, with the highest infomax (1.250) of 2 methods.",
        "Target labels had no say in that. By them, cmsda is better: 69.0% against 61.0%.",
    ]


@given(st.integers(2, 5), st.integers(0, 1000))
def test_agreements_are_those_of_their_definitions(tmp_path_factory, count, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("runs")
    answers, sureness = random.integers(0, 3, (count, 200)), random.random(count)
    paths = {
        str(n): write_snapshot(folder / str(n), answers[n], sureness=sureness[n])
        for n in range(count)
    }
    pairs = (answers[:, None] == answers).mean(2)
    expected = (pairs.sum(1) - 1) / (count - 1)
    assert list(selection.pairwise_agreement(paths).values()) == pytest.approx(expected)
    consensus = (np.eye(3)[answers] * sureness[:, None, None]).sum(0).argmax(1)
    expected = (answers == consensus).mean(1)
    assert list(selection.ensemble_agreement(paths).values()) == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["auto", "infomax"])
def test_asha_stops_a_collapsed_candidate_and_not_the_sound_ones_after_it(shards, rule):
    space, search = {"optim.lr": {"low": 0.01, "high": 1}}, {"trials": 4, "asha": True}
    spec = write_spec(shards, space=space, search=search, select=rule)
    folder = invented(spec, lambda *_: None, "run.snapshots=2").folder
    planner, study = planned(spec, "run.snapshots=2")
    sweep = Sweep(planner, study, folder, Asha, Event(), print)
    continues = []
    for job, (target, score) in enumerate([(LABELS, 0.5), (LABELS * 0, 0.9)] * 2):
        (trial,) = sweep.next_job(str(job))
        write_snapshot(path := folder.path / "trials" / trial.name, target, step=3)
        line = {"step": 3, "score/infomax": score, "score/class_ami": score}
        (path / "metrics.jsonl").write_text(json.dumps(line) + "\n")
        continues.append(sweep.should_continue(str(job), {"rung": 1}))
    assert continues == [True, False, True, False]


def test_trials_skip_the_statistics_unless_asked_and_keep_what_choosing_reads(shards):
    def settings(*words, select="auto"):
        return trial_settings(planned(write_spec(shards), *words)[0].common, select, False)

    assert settings() == {"run.statistics": False}
    assert settings("run.statistics=true", "run.snapshots=0") == {"run.snapshots": 1}
    assert settings(select="bnm")["run.all_scores"]


def test_a_trial_without_training_is_estimated_judged_and_mirrored_once(shards, tower, capsys):
    settings = {"model.backbone": str(tower), "model.frozen": True}
    spec = write_spec(shards, methods=["zero_shot"], settings=settings)
    assert main(["tune", spec, "--out", "study", "--dry-run"]) == 0
    assert "1 to run" in capsys.readouterr().out
    results = trained(spec)
    ((_, candidate, trial),) = results.study.trials()
    assert results.run(trial).result["steps"] == 0
    assert results.status(candidate, trial) == "collapsed"  # The backbone's weights are random.
    assert main(["report", "study"]) == 0

    uri = f"sqlite:///{Path('mlflow.db').resolve()}"
    for _ in range(2):
        StudyMirror(results.folder.path, uri).sync(ended=True)
    client = MlflowClient(uri)
    (child,) = client.search_runs(["1"], "params.Method = 'zero_shot'")
    history = client.get_metric_history(child.info.run_id, "result/infomax")
    assert [entry.value for entry in history] == [results.value(trial, "infomax")]

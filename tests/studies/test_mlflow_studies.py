"""A study in MLflow: in its store, and on its real pages in a browser."""

import json
import os
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from msda_dist.reports.study import write_study_report
from msda_dist.runs.tracking import how_to_open
from msda_dist.studies.mlflow_mirror import StudyMirror
from msda_dist.studies.mlflow_views import parameters, saved_view, trial_name
from msda_dist.studies.tuning import write_best
from tests.servers import mlflow_server
from tests.specs import invented, planned, trained, write_spec


def names(spec):
    _, study = planned(spec)
    return [trial_name(study, *each) for each in study.trials()]


def test_a_trial_is_named_by_what_differs(shards):
    grid = {"optim.lr": [0.1, 0.2], "optim.momentum": [0.5]}
    assert names(write_spec(shards, grid=grid)) == ["optim.lr=0.1", "optim.lr=0.2"]
    assert names(write_spec(shards, seeds=[0, 1])) == ["seed 0", "seed 1"]
    assert names(write_spec(shards)) == ["source_only"]
    one_at_a_time = {"method.alpha": [2], "method.threshold": [0.5]}
    spec = write_spec(shards, methods=["cmsda"], sensitivity=one_at_a_time)
    assert names(spec) == ["defaults", "alpha=2", "threshold=0.5"]
    spec = write_spec(shards, methods=["source_only", "dann"], targets=["red", "green"])
    assert names(spec)[-1] == "dann, to green"


def test_a_study_has_its_own_experiment_and_keeps_it_unless_one_is_named(shards):
    spec = write_spec(shards)
    first = invented(spec, lambda *_: None).study.experiment
    assert first.startswith("spec-") and planned(spec)[1].experiment == first
    assert planned(spec, out="other")[1].experiment != first
    for name in "lab", "msda":
        assert planned(spec, f"tracking.experiment={name}")[1].experiment == name


def test_an_axis_has_no_mix_of_numbers_and_words(shards):
    planner, study = planned(write_spec(shards, grid={"optim.clip": [None, 1]}))
    found = [
        parameters(study, r, t, planner.configs[t.name].public()) for r, _, t in study.trials()
    ]
    assert [each["Setting/optim.clip"] for each in found] == ["=null", "=1"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


def parent_of(results, uri):
    StudyMirror(results.folder.path, uri).sync(ended=True)
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(results.study.experiment).experiment_id
    (parent,) = client.search_runs([experiment], f"tags.`msda.run_id` = '{results.study.id}'")
    return client, parent


@pytest.mark.parametrize(
    ("outcomes", "status"), [(["failed", "failed"], "FAILED"), (["failed", None], "KILLED")]
)
def test_a_study_without_a_winner_has_its_true_status(shards, store, outcomes, status):
    by_rate = dict(zip((0.1, 0.2), outcomes, strict=True))
    spec = write_spec(shards, grid={"optim.lr": list(by_rate)})
    results = invented(spec, lambda _, values, *__: by_rate[values["optim.lr"]])
    assert parent_of(results, store)[1].info.status == status


def finished_study(shards, grid):
    spec = write_spec(shards, grid=grid, settings={"train.steps": 12})
    results = trained(spec)
    write_best(planned(spec)[0], results)
    write_study_report(results)
    return results


def test_the_parent_has_the_winner_the_table_and_the_files(shards, store):
    results = finished_study(shards, {"optim.lr": [0.01, 0.02]})
    client, parent = parent_of(results, store)
    ((_, winner),) = results.ranking()
    note, cell = parent.data.tags["mlflow.note.content"], f"{results.columns(winner)[0][0]:.1f}"
    assert f"The winner is source_only, {winner}" in note and cell in note
    assert parent.data.metrics["winner/target_accuracy"] == results.run(winner.trials[0]).accuracy
    files = {each.path for each in client.list_artifacts(parent.info.run_id)}
    assert {"best.yaml", "report.html", "table.tex", "tables", "figures"} <= files
    view = json.loads(json.loads(saved_view(results.study, parent, ["result/infomax"]))["state"])
    assert view["compareRunCharts"][0]["selectedParams"] == ["Setting/optim.lr"]
    assert parent_of(results, store)[1].to_dictionary() == parent.to_dictionary()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromedriver")
def test_the_pages_open_on_runs_and_the_chart_on_more_keys_than_compare_takes(shards):
    grid = {"optim.lr": [0.01, 0.02], "optim.momentum": [0.8], "optim.warmup": [0, 0.1]}
    results = finished_study(shards, grid | {"optim.nesterov": [True]})
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--window-size=1600,1100", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with mlflow_server(Path.cwd()) as url, webdriver.Chrome(options, service) as browser:
        _, parent = parent_of(results, url)
        until = WebDriverWait(browser, 120).until
        browser.get(how_to_open(url, parent.info.experiment_id).split()[-1])
        until(lambda page: page.find_element(By.LINK_TEXT, "spec")).click()
        until(lambda page: page.find_element(By.PARTIAL_LINK_TEXT, "Parallel coordinates")).click()
        browser.switch_to.window(browser.window_handles[-1])
        axes = until(lambda page: page.find_elements(By.CSS_SELECTOR, ".parcoords .label"))
        labels = [axis.get_attribute("textContent") for axis in axes]
        assert len(labels) == 4 + 2  # The swept keys, the score and the accuracy.
        # MLflow cuts the middle out of a long label.
        ends = "lr", "mentum", "warmup", "sterov", "nfomax", "curacy"
        assert all(any(label.endswith(end) for label in labels) for end in ends), labels

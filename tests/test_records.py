"""The docs' tables are those of the stored records, and the records are those of their queues."""

import json
import subprocess
from pathlib import Path

import pytest

from benchmarks import class_shares, measure, tables
from benchmarks import record as recording
from msda_dist.config.resolving import config_from_words
from tests.jobs import result_of, tiny, train

QUEUES = sorted(path.stem for path in measure.QUEUES.glob("*.yaml"))


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_a_pages_tables_are_those_of_the_records(page):
    assert tables.with_tables(text := page.read_text()) == text, "run python -m benchmarks.tables"


@pytest.mark.parametrize("queue", QUEUES)
def test_a_queues_runs_are_valid_and_its_records_are_of_those_runs(queue):
    runs = measure.read_queue(queue)
    for words in runs.values():
        config_from_words([*words, "data.root=any"])
    for name, record in tables.records_of(queue).items():
        assert record["command"] == measure.command_of(runs[name])


def test_a_commands_record_is_of_that_command():
    for name, record in tables.records_of(recording.FOLDER).items():
        assert record["command"] == recording.COMMANDS[name].strip()


@pytest.mark.parametrize("gap", [r"\n", ""], ids=["apart", "adjoining"])
def test_a_command_leaves_the_tables_that_it_printed_and_one_that_fails_leaves_none(gap):
    command = rf"printf 'Working\n| a |   b |\n|-----|---|\n| 1 | -2 |\n{gap}| c |\n|---|\n'"
    record = recording.record_of(command, Path(), "abc")
    assert tables.printed_by(record, 1).startswith(f"```sh\n{command}\n# Measured on ")
    assert tables.printed_by(record, 1).endswith("```\n\n| a | b |\n|---|---|\n| 1 | -2 |\n")
    assert tables.printed_by(record, 2) == "| c |\n|---|\n"
    with pytest.raises(subprocess.CalledProcessError):
        recording.record_of(f"false\n{command}", Path(), "abc")


def test_a_record_has_the_runs_result_under_both_statistics(shards, monkeypatch):
    words = tiny(shards, "run.statistics=false")
    train([*words, "run.dir=target", "train.final_statistics=target"])
    train(words)
    Path("run.commits").write_text("abc\nabc\n")
    measure.measure(words, shards, Path("run"), Path("queue/run.json"))
    record = json.loads(Path("queue/run.json").read_text())
    found = [record["result"][key] for key in ("accuracy", "accuracy_with_target_statistics")]
    assert found == [result_of(run)["target"]["accuracy"] for run in ("run", "target")]
    assert found[0] != found[1]
    assert (record["commits"], record["curve"]["step"]) == (["abc"], [1, 2, 3, 4, 5, 6])
    assert found[0] <= record["overlaps"]["predictions_and_target"] + 1e-9


def test_predictions_that_follow_the_sources_shares_overlap_the_target_as_those_do():
    sources = class_shares.shares_of({"cat": 5, "dog": 4, "fox": 1})
    classes = {
        "cat": {"count": 2, "predicted_as": {"cat": 2}},
        "dog": {"count": 8, "predicted_as": {"dog": 4, "cat": 3, "fox": 1}},
    }
    assert class_shares.overlaps(sources, classes) == pytest.approx(
        {"sources_and_target": 0.6, "predictions_and_sources": 1, "predictions_and_target": 0.6}
    )


def record(accuracy, shares=()):
    curve = {"share_with_positive": shares} if shares else {}
    return {"result": {"accuracy": accuracy, "cluster_index": 10 * accuracy}, "curve": curve}


def test_a_gain_is_taken_seed_by_seed():
    records = {"a-seed-0": record(0.5), "a-seed-1": record(0.7)}
    records |= {"b-seed-0": record(0.51, [0.1, 0.3]), "b-seed-1": record(0.71, [0.2, 0.2])}
    table = tables.over_seeds({"rows": {"a": "A", "b": "B"}}, records).splitlines()
    assert table[2] == "| A | 2 | 60.0 ± 14.1 |  |  | 6.00 ± 1.41 |"
    assert table[3] == "| B | 2 | 61.0 ± 14.1 | 1.0 ± 0.0 | 20.0 ± 0.0 | 6.10 ± 1.41 |"


def test_the_papers_figures_stand_beside_ours_and_a_mean_needs_every_target():
    records = {f"cmss-{name}": record(0.8) for name in ("art_painting", "cartoon", "photo")}
    records |= {"cmss-sketch": record(0.6), "cmsda-photo": record(0.9)}
    queue = {"benchmark": "pacs", "rows": {"cmss": "CMSS", "cmsda": "CMSDA"}}
    assert tables.beside_the_paper(queue, records).splitlines()[2:] == [
        "| CMSS | 80.0 (88.6) | 80.0 (90.4) | 80.0 (96.9) | 60.0 (82.0) | 75.0 (89.5) |",
        "| CMSDA | – | – | 90.0 | – | – |",
    ]


def test_processors_of_one_name_are_told_apart(tmp_path):
    core = "processor\t: 0\ncpu family\t: 26\nmodel\t\t: 2\nmodel name\t: AMD EPYC\n\n"
    (cpuinfo := tmp_path / "cpuinfo").write_text(2 * core)
    assert measure.processor(cpuinfo) == "AMD EPYC (family 26, model 2)"


def test_a_students_change_is_from_its_teacher_and_its_time_stands_beside_dinov2s():
    found = {"backbone": "microsoft/resnet-18", "image_size": 128}
    found |= {"before": {"ms": 200.2}, "after": {"ms": 9.0}, "agreement": {"value": 0.8}}
    result = {"teacher": 0.9, "student": 0.875, "dinov2_ms": 60.0}
    table = tables.beside_the_teachers({"a": {"result": result, "verdict": {"distilled": found}}})
    assert table.splitlines()[2:] == [
        "| a | 90.0 | 87.5 | -2.5 | 80.0 | 200 | 60 | 9.0 | `resnet-18` at 128 px |"
    ]


def test_a_sites_gain_is_over_its_better_baseline_and_errors_of_either_sign_add_up():
    def site(truth, estimate):
        return {
            "result": {"accuracy": truth, "balanced_accuracy": truth, "auroc": 0.9},
            "estimate": {"accuracy": estimate, "low": 0.5, "high": 1},
            "verdict": {"training": "dinov2", "candidate": "plain", "status": "ready"},
            "hardware": {"processor": "fast"},
        }

    records = {"a": site(0.8, 0.9), "b": site(0.6, 0.56)}
    plain = {"frozen": {"balanced_accuracy": 0.7}, "fine_tuned": {"balanced_accuracy": 0.75}}
    plain["hardware"] = {"processor": "fast"}
    elsewhere = plain | {"hardware": {"processor": "slow"}}
    assert tables.beside_the_baselines(records, {"a": plain, "b": elsewhere}).splitlines()[2:] == [
        "| a | 70.0 | 75.0 | 80.0 | 5.0 | 0.90 | DINOv2, `plain` |",
        "| b | – | – | 60.0 | – | 0.90 | DINOv2, `plain` |",
        "| mean of the 1 with baselines | 70.0 | 75.0 | 80.0 | 5.0 |  |  |",
    ]
    records["a"]["frozen_siglip"] = {"balanced_accuracy": 0.82}
    assert "| a | 82.0 | 75.0 | 80.0 | -2.0 |" in tables.beside_the_baselines(records, {"a": plain})
    assert tables.beside_the_estimates(records).splitlines()[3:] == [
        "| b | 60.0 | 56.0 | 50 to 100 | -4.0 | `ready` |",
        "| mean size |  |  |  | 7.0 |  |",
    ]

"""The docs' tables are those of the stored records, and the records are those of their queues."""

import json
from pathlib import Path

import pytest

from benchmarks import measure, tables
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

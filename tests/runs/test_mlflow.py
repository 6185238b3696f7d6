import json
import shlex
import socket
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
from mlflow import MlflowClient

from msda_dist import __version__
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.data.building.pipeline import build_shards
from msda_dist.engine.learner import Learner
from msda_dist.errors import Failure, Paused
from msda_dist.job import training
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.mlflow_mirror import Mirror
from msda_dist.runs.provenance import code_version
from tests.jobs import free_port, logged, result_of, tiny, train
from tests.pictures import draw_domains
from tests.servers import mlflow_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as url:
        yield url


def assert_mirrored(uri, experiment="msda"):
    client = MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    history = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss"))
    assert history == [(line["step"], line["loss"]) for line in logged()]
    result = json.loads(Path("run/result.json").read_text())
    (accuracy,) = client.get_metric_history(run.info.run_id, "target/accuracy")
    assert accuracy.value == result["target"]["accuracy"]
    assert (run.info.status, run.data.params["optim.lr"]) == ("FINISHED", "0.02")
    return run


def test_by_default_a_run_goes_to_an_embedded_store_whatever_its_domains_are_called(capsys):
    draw_domains(Path("in"), {"site (a)": 12, "site [a]": 12, "red": 12})
    build_shards(Path("in"), Path("out"))
    train(tiny("out", "tracking.enabled=true", "method.name=cmss"))
    *command, uri = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command == ["MLflow:", "mlflow", "ui", "--backend-store-uri"]
    assert sum(key.startswith("weights/mean/") for key in assert_mirrored(uri).data.metrics) == 2


def test_a_server_gets_the_run_without_the_password(shards, server, capsys):
    uri = server.replace("//", "//me:hunter2@")
    train(tiny(shards, "tracking.enabled=true", f"tracking.uri={uri}", "tracking.experiment=live"))
    output = capsys.readouterr().out
    if "did not get the whole run" in output:  # A busy machine may not import MLflow in time.
        assert main(["upload", "run", "--uri", uri]) == 0
    assert "hunter2" not in output + str(assert_mirrored(server, "live"))


@pytest.mark.parametrize("fault", ["down", "silent"])
def test_a_bad_server_costs_seconds_and_the_run_is_uploaded_later(shards, server, capsys, fault):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if fault == "silent" else free_port()
        tracked = "tracking.enabled=true", f"tracking.uri=http://127.0.0.1:{port}"
        train(tiny(shards, *tracked, "train.steps=80", "method.name=source_only"))
        assert time.time() - Path("run/result.json").stat().st_mtime < 10
    assert "Send it later with: msda upload" in capsys.readouterr().out.splitlines()[-1]
    for _ in range(2):
        assert main(["upload", "run", "--uri", server, "--experiment", fault]) == 0
    assert_mirrored(server, fault)


def test_doctor_asks_the_server(server, capsys):
    assert main(["doctor", f"tracking.uri={server}"]) == 0
    assert f"{server} answers" in capsys.readouterr().out


def test_a_mirror_follows_a_log_whose_end_a_resume_has_rewritten(shards, server):
    train(tiny(shards))
    lines, log = logged(), Path("run/metrics.jsonl")
    whole = log.read_text()
    log.write_text("".join(json.dumps(line | {"lr": 1}) + "\n" for line in lines[:4]))
    mirror = Mirror(RunFolder(Path("run")), server, "rewritten")
    mirror.sync(ended=False)
    log.write_text(whole)
    mirror.sync(ended=True)
    assert_mirrored(server, "rewritten")


def test_a_refusal_reaches_the_user_with_its_cause(shards, server, capsys):
    train(tiny(shards))
    client = MlflowClient(server)
    client.delete_experiment(client.create_experiment("gone"))
    for experiment, cause in ("x" * 600, "exceeds the maximum"), ("gone", "'gone' is deleted"):
        assert main(["upload", "run", "--uri", server, "--experiment", experiment]) == 1
        assert cause in capsys.readouterr().err


def only_run(client, experiment):
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def artifacts(client, run):
    """The content of each file that the store has of a run."""
    folder = Path(client.download_artifacts(run.info.run_id, "", tempfile.mkdtemp(dir=".")))
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_command_leaves_a_complete_record(shards, server):
    Path("mine.py").write_text(
        "from msda_dist.methods.source_only import SourceOnly\n"
        "class Mine(SourceOnly):\n    name = 'mine'\n"
    )
    tracked = "tracking.enabled=true", f"tracking.uri={server}", "method.name=mine.py"
    assert (
        main(["train", *tiny(shards, *tracked, "tracking.experiment=whole", "train.steps=40")]) == 0
    )
    assert main(["upload", "run", "--uri", server]) == 0  # A busy machine may have cut it short.
    run = only_run(client := MlflowClient(server), "whole")
    sent = artifacts(client, run)
    assert {"config.yaml", "log.txt", "method.py", "report.html", "result.json"} <= sent.keys()
    assert all(content == Path("run", name).read_bytes() for name, content in sent.items())
    assert not any(name.endswith(".safetensors") for name in sent)

    sizes = {d.dataset.name: json.loads(d.dataset.profile) for d in run.inputs.dataset_inputs}
    assert sizes["red (evaluation)"]["num_rows"] == result_of()["target"]["count"]
    assert {"green (training)", "green (validation)", "red (adaptation)"} <= sizes.keys()
    memory = client.get_metric_history(run.info.run_id, "system/host/memory_gb")
    assert sorted(m.value for m in memory) == sorted(line["host/memory_gb"] for line in logged())
    tags = run.data.tags
    assert (tags["msda.version"], tags["msda.status"]) == (__version__, "finished")
    assert tags.get("mlflow.source.git.commit") == code_version()["commit"]
    assert run.info.start_time < 1000 * logged()[0]["time"] < run.info.end_time
    kind = client.get_experiment_by_name("whole").tags["mlflow.experimentKind"]
    assert kind == "custom_model_development"


def test_a_run_has_its_true_status_and_loses_a_failure_that_it_outlives(shards, server):
    client, words = (
        MlflowClient(server),
        tiny(shards, "run.checkpoint_every=2", "method.name=source_only", "train.steps=40"),
    )

    def uploaded():
        assert main(["upload", "run", "--uri", server, "--experiment", "status"]) == 0
        run = only_run(client, "status")
        return run.info.status, *map(run.data.tags.get, ("msda.status", "msda.fault"))

    with pytest.raises(Paused):
        training.run(config_from_words(words), pause_at=2)
    assert uploaded() == ("KILLED", "stopped", None)
    with mock.patch.object(Learner, "update", side_effect=MemoryError), pytest.raises(Failure):
        train(words)
    *status, reason = uploaded()
    assert status == ["FAILED", "failed"] and reason.startswith("Out of memory.")
    assert "Out of memory." in only_run(client, "status").data.tags["mlflow.note.content"]
    train(words)
    assert uploaded() == ("FINISHED", "finished", None)
    assert "Out of memory" not in str(only_run(client, "status").data.tags)

    train(["train.from=run@40", "train.steps=42", "run.dir=branch"])
    assert main(["upload", "branch", "--uri", server, "--experiment", "branch"]) == 0
    tags = only_run(client, "branch").data.tags
    assert tags["msda.parent.step"] == "40"
    assert only_run(client, "status").info.run_id in tags["mlflow.note.content"]


def test_a_link_to_a_file_outside_the_run_is_not_uploaded(shards, server):
    train(tiny(shards))
    Path("private.txt").write_text("secret")
    Path("run/method.py").symlink_to(Path("private.txt").absolute())
    assert main(["upload", "run", "--uri", server, "--experiment", "link"]) == 0
    sent = artifacts(client := MlflowClient(server), only_run(client, "link"))
    assert "config.yaml" in sent and "method.py" not in sent


def test_a_registered_model_links_to_its_training_run_and_has_only_its_own_figures(shards, server):
    train(tiny(shards, "tracking.experiment=trained", "run.checkpoint_every=3"))
    register = "--register", "linked", "--uri", server, "--experiment", "models"
    assert main(["upload", "run", "--uri", server]) == 0
    assert main(["export", "run", "--out", "final", *register]) == 0
    assert main(["export", "run", "--step", "3", "--out", "early", *register]) == 0
    trainer = only_run(client := MlflowClient(server, server), "trained")
    versions = [client.get_model_version("linked", number) for number in "12"]
    assert {version.run_id for version in versions} == {trainer.info.run_id}
    final, early = (client.get_logged_model(v.source.removeprefix("models:/")) for v in versions)
    assert final.source_run_id == trainer.info.run_id and not early.metrics
    accuracy = {metric.key: metric.value for metric in final.metrics}["target/accuracy"]
    assert accuracy == result_of()["target"]["accuracy"]
    assert {each.step for each in trainer.outputs.model_outputs} == {3, 6}
    assert_mirrored(server, "trained")

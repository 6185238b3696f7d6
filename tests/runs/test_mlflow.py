import json
import shlex
import socket
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.mlflow_mirror import Mirror
from tests.jobs import free_port, logged, tiny, train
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

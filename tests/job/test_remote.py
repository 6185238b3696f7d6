import base64
import shutil
import signal
import threading
import urllib.request
import uuid
from collections import Counter
from pathlib import Path

import pytest
from mlflow import MlflowClient

from msda_dist.cli import main
from msda_dist.errors import InputError, RunStopped
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from tests.jobs import finish, logged, same_weights, tiny, torchrun, train
from tests.servers import file_server, s3_server
from tests.specs import tune_command, write_spec

SECRET = "hunter2hunter2"


def words(root, *more):
    return tiny(root, "train.steps=12", "storage.cache_dir=cache", *more)


@pytest.fixture(scope="module")
def s3():
    with s3_server() as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield url


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    urllib.request.urlopen(urllib.request.Request(f"{s3}/{name}", method="PUT")).close()
    return f"s3://key:{SECRET}@{name}"


def assert_no_secret(capsys):
    assert SECRET not in "".join(capsys.readouterr())
    for path in Path().rglob("*"):
        assert SECRET not in str(path)
        assert path.is_dir() or SECRET.encode() not in path.read_bytes(), path


def test_faulty_transfers_are_retried_and_the_weights_are_the_local_ones(shards, unbroken, capsys):
    faults = {
        "manifest.json": ["refuse"],
        "blue/train-00000.tar": ["cut", "corrupt"],
        "green/train-00001.idx": ["refuse"],
        "red/train-00001.tar": ["stall"],
    }
    with file_server(shards, lambda name: (faults.get(name) or [None]).pop()) as server:
        root = f"http://me:{SECRET}@{server.address}/?token={SECRET}"
        train(words(root, "storage.timeout=0.5", "data.workers=2"))
    assert not any(faults.values())
    assert same_weights("run", unbroken)
    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert {(path.partition("?")[2], sent) for path, sent in server.requests} == {
        (f"token={SECRET}", login)
    }
    assert (
        Counter(path for path, _ in server.requests)[f"/blue/train-00001.tar?token={SECRET}"] == 1
    )
    assert_no_secret(capsys)


@pytest.mark.parametrize("fault", ["corrupt", "refuse"])
def test_a_shard_that_stays_bad_is_named(shards, capsys, fault):
    with file_server(shards, {"green/train-00001.tar": fault}.get) as server:
        root = f"http://me:{SECRET}@{server.address}?token={SECRET}"
        assert main(["train", *words(root, "storage.attempts=2")]) == 3
    message = capsys.readouterr().err
    assert f"{server.address}/green/train-00001.tar in 2 attempts" in message
    assert SECRET not in message


def test_training_starts_before_all_shards_have_come_and_fetches_ahead(shards, interrupt):
    began, asked = threading.Event(), []

    def hold_later_shards(name):
        if name.endswith(".tar"):
            asked.append(name)
        if len(asked) > 7:
            assert began.wait(30)

    def wait_for_the_rest():
        early.append(len(asked))
        began.set()
        for _ in range(1000):
            if len(asked) < 12:
                threading.Event().wait(0.01)
        early.append(len(asked))

    early = []
    interrupt(0, wait_for_the_rest)
    with file_server(shards, hold_later_shards) as server:
        train(words(f"http://{server.address}", "data.shuffle_window=1", "data.validation=0"))
    assert early[0] <= 8
    assert early[1] == len(asked) == len(list(shards.rglob("*.tar")))


def test_shards_built_into_a_bucket_train_through_a_small_cache(
    images, shards, bucket, unbroken, capsys
):
    root = f"{bucket}/shards"
    build = [
        "shards",
        "build",
        str(images),
        "--out",
        root,
        "--shard-samples",
        "10",
        "--workers",
        "1",
    ]
    assert [main(build), main(["shards", "verify", root]), main(build)] == [0, 0, 0]
    assert main([*build, "--unlabelled", "red"]) == 2
    train(words(root, "storage.cache_gb=0.00015", "data.workers=1"))
    held = [path.stat().st_size for path in Path("cache").glob("*.cached")]
    assert sum(held) <= 150_000 < sum(path.stat().st_size for path in shards.rglob("*.tar"))
    assert same_weights("run", unbroken)
    assert_no_secret(capsys)


def test_a_damaged_copy_in_the_cache_is_fetched_again(shards, unbroken):
    with file_server(shards) as server:
        train(words(f"http://{server.address}", "run.dir=first"))
        for path in Path("cache").glob("*.cached"):
            path.write_bytes(path.read_bytes()[::-1])
        train(words(f"http://{server.address}"))
    assert same_weights("run", unbroken)


def test_a_machine_with_an_empty_disk_continues_from_a_bucket(
    shards, bucket, unbroken, interrupt, capsys
):
    ours = words(shards, f"run.dir={bucket}/run", "run.checkpoint_every=2")
    remote = Remote(f"{bucket}/run", StorageSettings())
    interrupt(6, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(RunStopped):
        train(ours)
    remote.remove("checkpoints/step-00000007/checkpoint.json")  # As if killed before it was sent.
    shutil.rmtree("runs")
    with pytest.raises(InputError, match=r"optim\.lr: was"):
        train([*ours, "optim.lr=1"])
    assert train(ours)["resumed_from_step"] == 6
    assert {name.split("/")[1] for name in remote.names() if name.startswith("checkpoints")} == {
        "step-00000010", "step-00000012"
    }  # fmt: skip

    shutil.rmtree("runs")
    assert train(ours)["resumed_from_step"] == 6
    (folder,) = Path("runs").iterdir()
    assert [line["step"] for line in logged(folder)] == list(range(1, 13))
    assert same_weights(folder, unbroken)
    assert len([name for name in remote.names() if name.startswith("checkpoints")]) == 4
    assert_no_secret(capsys)


def test_a_job_that_another_has_displaced_writes_no_more_to_the_bucket(shards, bucket, interrupt):
    remote = Remote(f"{bucket}/run", StorageSettings())
    interrupt(3, lambda: remote.write("owner.json", b"another job"))
    with pytest.raises(RunStopped, match="Another job has taken over"):
        train(words(shards, f"run.dir={bucket}/run", "run.checkpoint_every=2"))
    assert not any("step-00000004" in name for name in remote.names())


def test_a_missing_bucket_is_found_before_any_work(images, shards, bucket, capsys):
    assert main(["shards", "build", str(images), "--out", f"{bucket}x/shards"]) == 2
    assert main(["train", *words(shards, f"run.dir={bucket}x/run")]) == 2
    assert main(["train", *words(f"{bucket}/nothing")]) == 2
    assert capsys.readouterr().err.count("does not exist") == 3


def test_every_command_takes_a_run_in_a_bucket(images, shards, bucket, unbroken, capsys):
    train(words(shards, f"run.dir={(run := f'{bucket}/runs/one')}"))
    shutil.rmtree("runs")
    capsys.readouterr()

    def printed(*command):
        assert main(list(map(str, command))) == 0
        return capsys.readouterr().out

    assert printed("eval", run) == printed("eval", unbroken)
    assert printed("results", f"{bucket}/runs") == printed("results", unbroken)
    printed("export", run, "--out", f"{bucket}/model")
    printed("predict", f"{bucket}/model", images / "red", "--out", f"{bucket}/out/red.csv")
    printed("predict", unbroken, images / "red", "--out", "red.csv")
    remote = Remote(bucket, StorageSettings())
    assert remote.read("out/red.csv") == Path("red.csv").read_bytes()
    assert printed("report", run).endswith("/runs/one/report.html\n")
    assert b"cmsda" in remote.read("runs/one/report.html")
    printed("upload", run, "--uri", "sqlite:///sent.db")
    assert len(MlflowClient(f"sqlite:///{Path('sent.db').absolute()}").search_runs(["1"])) == 1

    assert main(["export", run, "--out", f"{bucket}/out"]) == 2
    assert main(["eval", f"{bucket}/runs"]) == main(["report", f"{bucket}/none"]) == 2
    errors = capsys.readouterr().err
    assert errors.count("s3://") == 3 and SECRET not in errors
    assert_no_secret(capsys)


@pytest.mark.parametrize(
    "command",
    [
        "adapt . --target red --out s3://b/x",
        "shards download pacs --out s3://b/x",
        "shards build s3://b/x --out out",
        "predict run s3://b/x --out x.csv",
        "train demo storage.cache_dir=s3://b/x",
    ],
)
def test_an_address_is_never_taken_for_a_local_path(command, capsys):
    assert main(command.split()) == 2
    assert "s3://b/x is an address" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_ranks_wait_for_a_stalled_upload_longer_than_for_a_hung_peer():
    assert "all waited" in finish(torchrun(2, [], "tests.job.slow_rank_zero"))


@pytest.mark.slow
def test_a_study_in_a_bucket_continues_on_an_empty_disk(shards, bucket):
    def tune(*keys):
        # Under the sources' statistics, the whole target gets one class and no trial can win.
        spec = write_spec(shards, settings={"train.steps": 40, "train.final_statistics": "target"})
        command = [*tune_command(spec, *keys), "--out", f"{bucket}/study"]
        return finish(command)

    tune("seeds=0")
    shutil.rmtree("runs")
    assert "1 trials to run, 1 finished before" in tune("seeds=0,1")
    names = Remote(f"{bucket}/study", StorageSettings()).names()
    assert sum(name.endswith("model.safetensors") for name in names) == 2
    assert {"best.yaml", "report.html"} <= set(names) and not Path("s3:").exists()
    assert main(["report", f"{bucket}/study"]) == 0

"""Our manifests on a real Kubernetes. The volume is FUSE, which treats open files as NFS does."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.cluster import image, kubernetes
from tests.cluster.daemons import output, until
from tests.cluster.kubernetes import get, kubectl
from tests.cluster.places import LATEST
from tests.jobs import logged, result_of, same_weights, tiny
from tests.launch.manifests import FOLDERS, pods_of, rendered
from tests.pictures import draw_domains

pytestmark = pytest.mark.cluster

VOLUME = LATEST / "volume"
STEPS = 200
ON_CPUS = {"gpus": 0, "cpus": "500m", "memory": "1Gi", "cache_gb": 0.5, "disk": "1Gi"}


@pytest.fixture(scope="module", autouse=True)
def _cluster(built):
    draw_domains(VOLUME / "images")
    output("chown", "--recursive", "10001", VOLUME)
    (mounted := Path("/run/volume")).mkdir()
    output("bindfs", "--enable-lock-forwarding", "--multithreaded", VOLUME, mounted)
    room = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {**room, "capacity": {"storage": "1Gi"}, "hostPath": {"path": str(mounted)}}
    claim = {**room, "resources": {"requests": {"storage": "1Gi"}}}
    with kubernetes.cluster():
        kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        storage = [
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": "msda-data"}, "spec": spec}
            for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim))
        ]
        kubectl("apply", manifests=storage)
        yield
        output("cp", "--recursive", "/var/log/pods", LATEST)


def apply(folder, name, *words):
    """Apply a folder, with its settings changed for this node. Return the Job's name."""
    arguments = " ".join(tiny("/data/shards", "run.dir=/data/runs/$NAME", "data.lanes=2", *words))
    manifests = rendered(folder, image.IMAGE, name=name, train_args=arguments, **ON_CPUS)
    kubectl("apply", manifests=manifests)
    return manifests[-1]["metadata"]["name"]


def outcome(job, seconds=400):
    def ended():
        conditions = get("job", job)["status"].get("conditions", [])
        return next((each for each in conditions if each["type"] in ("Complete", "Failed")), None)

    return until(ended, f"end of {job}", seconds)


def pods(job):
    return get("pods", f"--selector=batch.kubernetes.io/job-name={job}")["items"]


def logs():
    return "".join(path.read_text() for path in Path("/var/log/pods").glob("*/*/*.log"))[-4000:]


@pytest.fixture(scope="module")
def shards():
    job = apply("build-shards", "images")
    assert outcome(job)["type"] == "Complete", logs()
    assert len(pods(job)) == 1
    return VOLUME / "shards"


def test_a_job_builds_shards_and_leaves_no_scratch_folder(shards):
    assert json.loads((shards / "manifest.json").read_text())["domains"]
    assert not list(shards.glob(".*"))


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_pod_is_admitted_as_restricted_and_one_with_a_privilege_is_not(folder):
    found = [pod for manifest in rendered(folder) for pod in pods_of(manifest)]
    kubectl("create", "--dry-run=server", "--validate=strict", manifests=found)
    del found[0]["spec"]["securityContext"]["seccompProfile"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        kubectl("create", "--dry-run=server", manifests=found[:1])


def test_a_misspelt_key_fails_the_job_at_once_with_our_message():
    job = apply("multi-node", "typo", "optim.lrr=0.1")
    ending = outcome(job)
    assert (ending["type"], ending["reason"]) == ("Failed", "PodFailurePolicy")
    assert get("job", job)["status"]["failed"] <= 2
    described = kubectl("describe", "pods", f"--selector=batch.kubernetes.io/job-name={job}")
    assert "Did you mean 'optim.lr'?" in described


def test_a_pod_that_waits_for_its_peer_leaves_at_once_when_it_is_deleted():
    manifests = rendered("multi-node", image.IMAGE, name="alone", train_args="demo", **ON_CPUS)
    manifests[-1]["spec"]["parallelism"] = 1
    kubectl("apply", manifests=manifests)
    until(lambda: "29500" in _listening_ports(), "rendezvous")
    kubectl("delete", "job", "msda-nodes-alone", "--cascade=foreground", "--timeout=30s")


def _listening_ports():
    asked = subprocess.run(["ip", "-all", "netns", "exec", "ss", "-ltn"], capture_output=True)
    return asked.stdout.decode()


def test_two_pods_lose_one_and_end_with_the_unbroken_weights_and_mlflow_has_the_run(shards):
    words = f"train.steps={STEPS}", "run.checkpoint_every=25"
    assert outcome(apply("multi-node", "whole", *words))["type"] == "Complete", logs()
    job, run = apply("multi-node", "cut", *words, "tracking.enabled=true"), VOLUME / "runs/cut"
    until(lambda: len(logged(run)) >= STEPS // 3, "progress")
    (second,) = (pod["metadata"]["name"] for pod in pods(job) if "-cut-1-" in str(pod["metadata"]))
    kubectl("delete", "pod", second, "--wait=false")
    assert outcome(job)["type"] == "Complete", logs()

    assert not get("job", job)["status"].get("failed"), "the deletion cost a retry"
    assert STEPS // 3 <= result_of(run)["resumed_from_step"] < STEPS
    assert result_of(run)["engine"]["ranks"] == 2
    assert same_weights(run, VOLUME / "runs/whole")
    with closing(sqlite3.connect(VOLUME / "runs/mlflow.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)]
        steps = store.execute("select step from metrics where key = 'step' order by step")
        assert [step for (step,) in steps] == list(range(1, STEPS + 1))


def test_one_pod_trains_the_demo_and_its_caches_are_on_the_volume():
    job = apply("one-node", "demo", "data.root=builtin:demo", "data.target=fabric")
    assert outcome(job)["type"] == "Complete", logs()
    assert any((VOLUME / "cache/msda_dist").iterdir())

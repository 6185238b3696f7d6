"""What the manifests say once rendered. `make cluster-check` runs them."""

import os
import subprocess
from functools import cache

import kubernetes_validate
import pytest
from kubeflow_trainer_api import models

from msda_dist.config.resolving import config_from_words
from msda_dist.studies.spec import read_spec
from tests.jobs import ROOT
from tests.launch.manifests import FOLDERS, below, pods_of, rendered

SPECS = {
    "JobSet": models.JobsetV1alpha2JobSetSpec,
    "TrainJob": models.TrainerV1alpha1TrainJobSpec,
    "TrainingRuntime": models.TrainerV1alpha1TrainingRuntimeSpec,
}
TRAINING = ["one-node", "multi-node", "jobset", "trainjob"]


@cache
def edited(folder):
    settings = {"name": "my-run", "claim": "disk", "nodes": 4, "gpus": 2, "cache_gb": 7}
    return rendered(folder, uncommented=["imagePull", "labels:", "- pairs"], **settings)


def validate(manifest):
    if model := SPECS.get(manifest["kind"]):
        # These models drop a field that they do not know, so a round trip finds it.
        assert model.from_dict(manifest["spec"]).to_dict() == manifest["spec"]
    elif manifest["kind"] != "RayJob":
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), True)


def container_of(folder):
    (pod,) = below(edited(folder), "containers")
    return pod["containers"][0]


def variables(container):
    found = {}
    for each in container["env"]:
        found[each["name"]] = expanded(each.get("value", "4"), found)
    return found


def expanded(text, known):
    """As a kubelet does it."""
    for name, value in known.items():
        text = text.replace(f"$({name})", value)
    return text


def through_a_shell(line, known):
    command = ["sh", "-c", "printf '%s\\n' " + expanded(line, known)]
    return subprocess.check_output(command, env=os.environ | known, text=True).splitlines()


@pytest.mark.parametrize("folder", FOLDERS)
def test_one_file_sets_up_every_job_and_each_fits_its_schema(folder):
    for manifest in edited(folder):
        validate(manifest)
        assert manifest["metadata"]["name"].endswith("-my-run")
        assert manifest["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "my-queue"
    assert "from-settings" not in str(edited(folder))
    for pod in (pods := pods_of(edited(folder))):
        validate(pod)
        spec = pod["spec"]
        assert spec["containers"][0]["image"] == "mine/msda:1"
        assert spec["volumes"][0]["persistentVolumeClaim"]["claimName"] == "disk"
        assert spec["imagePullSecrets"] and spec["tolerations"] and spec["serviceAccountName"]
    gpus = [limits["nvidia.com/gpu"] for limits in below(pods, "nvidia.com/gpu")]
    assert gpus == ["2"] * (folder != "build-shards")


@pytest.mark.parametrize("folder", ["one-node", "jobset", "trainjob"])
def test_a_misspelt_field_would_not_fit(folder):
    (manifest,) = (each for each in rendered(folder) if each["kind"] != "TrainJob")
    next(below(manifest, "backoffLimit"))["backofLimit"] = 1
    with pytest.raises((AssertionError, kubernetes_validate.ValidationError)):
        validate(manifest)


@pytest.mark.parametrize("folder", FOLDERS)
def test_pods_request_only_what_a_usual_kueue_queue_covers(folder):
    for resources in below(edited(folder), "requests"):
        asked = {*resources["requests"], *resources.get("limits", ())}
        assert asked <= {"cpu", "memory", "nvidia.com/gpu"}


def test_the_caches_room_is_limited_and_may_be_reserved():
    (pod,) = below(rendered("one-node", uncommented=["containers:"], disk="9Gi"), "containers")
    assert {"name": "shard-cache", "emptyDir": {"sizeLimit": "9Gi"}} in pod["volumes"]
    assert pod["containers"][0]["resources"]["requests"]["ephemeral-storage"] == "30Gi"
    assert pod["containers"][0]["command"]


@pytest.mark.parametrize("folder", TRAINING)
def test_a_pods_command_trains_the_named_run_and_only_its_own_faults_cost_retries(folder):
    container = container_of(folder)
    words = through_a_shell(container["command"][2], variables(container))
    assert " ".join(words[:6]) == "OMP_NUM_THREADS=1 exec msda launch --gpus=2 --outage-status=75"
    config = config_from_words(words[6:])
    assert (config.run.dir, config.storage.cache_gb) == ("/data/runs/my-run", 7)
    rules = below(edited(folder), "onExitCodes")
    actions = {code: rule["action"] for rule in rules for code in rule["onExitCodes"]["values"]}
    assert actions == {2: "FailJob", 3: "Ignore"}


def test_the_nodes_call_the_name_that_pod_zero_gets():
    service, job = edited("multi-node")
    known, name = variables(container_of("multi-node")), job["metadata"]["name"]
    subdomain = job["spec"]["template"]["spec"]["subdomain"]
    assert [service["metadata"]["name"], *service["spec"]["selector"].values()] == [subdomain, name]
    assert (known["PET_MASTER_ADDR"], known["PET_NNODES"]) == (f"{name}-0.{subdomain}", "4")
    assert (job["spec"]["completions"], job["spec"]["parallelism"]) == (4, 4)

    (jobset,), known = edited("jobset"), variables(container_of("jobset"))
    name, job = jobset["metadata"]["name"], jobset["spec"]["replicatedJobs"][0]
    assert known["PET_MASTER_ADDR"] == f"{name}-{job['name']}-0-0.{name}"
    assert job["template"]["spec"]["completions"] == 4

    runtime, job = edited("trainjob")  # The API server refuses them in the other order.
    assert job["spec"]["runtimeRef"]["name"] == runtime["metadata"]["name"]
    assert job["spec"]["trainer"]["numNodes"] == 4


def test_a_study_on_ray_has_a_token_and_a_head_that_runs_no_trial():
    (job,) = edited("study")
    cluster = job["spec"]["rayClusterSpec"]
    head, (workers,) = cluster["headGroupSpec"], cluster["workerGroupSpecs"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert [head["rayStartParams"][key] for key in ("num-cpus", "num-gpus")] == ["0", "0"]
    assert workers["rayStartParams"] == {"num-cpus": "32", "num-gpus": "2"}
    assert [workers[key] for key in ("replicas", "minReplicas", "maxReplicas")] == [4, 4, 4]
    assert not any(below(job, "command"))
    known = variables(job["spec"]["submitterPodTemplate"]["spec"]["containers"][0])
    _, command, name, _, out, *words = through_a_shell(job["spec"]["entrypoint"], known)
    spec, overrides = read_spec(name, words)
    assert (command, spec.address, out) == ("tune", "auto", "/data/studies/my-run")
    assert overrides["engine.device"] == "cuda"

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from kubeflow_trainer_api.models import JobsetV1alpha2JobSetSpec

from msda_dist.config.resolving import config_from_words
from msda_dist.studies.spec import read_spec
from tests.jobs import (
    ROOT,
    finish,
    free_port,
    logged,
    result_of,
    same_weights,
    started,
    tiny,
    torchrun,
)

FOLDER = ROOT / "launch/kubernetes"
OVERLAYS = ["build-shards", "one-node", "multi-node", "jobset"]


def validate(manifest):
    if manifest["kind"] == "JobSet":
        # These models drop a field that they do not know, so a round trip finds it.
        assert JobsetV1alpha2JobSetSpec.from_dict(manifest["spec"]).to_dict() == manifest["spec"]
    else:
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), True)


def job_of(manifest):
    return (
        manifest["spec"]["replicatedJobs"][0]["template"]
        if manifest["kind"] == "JobSet"
        else manifest
    )


@pytest.mark.parametrize(
    "name", ["build-shards/job", "one-node/job", "multi-node/job", "jobset/jobset"]
)
def test_a_manifest_fits_the_schema_and_a_misspelt_field_would_not(name):
    manifest = yaml.safe_load((FOLDER / f"{name}.yaml").read_text())
    validate(manifest)
    job_of(manifest)["spec"]["backofLimit"] = 1
    with pytest.raises((AssertionError, kubernetes_validate.ValidationError)):
        validate(manifest)


def edited_and_rendered(overlay):
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl")
    settings = shutil.copytree(FOLDER, Path("copy")) / "settings/kustomization.yaml"
    edited = (
        settings.read_text().replace("registry.example.com", "mine").replace("nodes=2", "nodes=4")
    )
    settings.write_text(edited.replace("claim=msda-data", "claim=disk").replace("/shards", "/x"))
    rendered = subprocess.check_output(["kubectl", "kustomize", f"copy/{overlay}"], text=True)
    return list(yaml.safe_load_all(rendered))


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_one_file_sets_the_image_the_volume_and_the_arguments(overlay):
    *_, last = manifests = edited_and_rendered(overlay)
    for manifest in manifests:
        validate(manifest)
    job = job_of(last)["spec"]
    pod = job["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    assert pod["containers"][0]["image"].startswith("mine/msda-dist:")
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "disk"
    assert "/data/x" in variables["ARGS"]
    if overlay in ("multi-node", "jobset"):
        assert (job["completions"], job["parallelism"], variables["PET_NNODES"]) == (4, 4, "4")
        assert config_from_words(shlex.split(variables["ARGS"])).data.root == "/data/x"


def test_the_same_file_sets_up_a_study_on_ray():
    (job,) = edited_and_rendered("study")
    cluster = job["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    assert [workers[key] for key in ("replicas", "minReplicas", "maxReplicas")] == [4, 4, 4]
    for pod in (group["template"]["spec"] for group in (cluster["headGroupSpec"], workers)):
        validate({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod})
        assert pod["containers"][0]["image"].startswith("mine/msda-dist:")
        assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == "disk"
    _, command, name, _, _, *words = shlex.split(job["spec"]["entrypoint"])
    spec, overrides = read_spec(name, words)
    assert (command, spec.address, overrides) == ("tune", "auto", {"data.root": "/data/x"})


def test_the_service_gives_pod_zero_the_address_that_the_others_call():
    job, service = (
        yaml.safe_load((FOLDER / f"multi-node/{n}.yaml").read_text()) for n in ("job", "service")
    )
    pod, name = job["spec"]["template"]["spec"], job["metadata"]["name"]
    validate(service)
    assert (service["metadata"]["name"], *service["spec"]["selector"].values()) == (
        pod["subdomain"],
        name,
    )
    assert {"name": "PET_MASTER_ADDR", "value": f"{name}-0.{pod['subdomain']}"} in pod[
        "containers"
    ][0]["env"]


def node(index, words, port):
    """The pod's command and environment. Only the address, the GPUs and the settings differ."""
    job = yaml.safe_load((FOLDER / "multi-node/job.yaml").read_text())
    (container,) = job["spec"]["template"]["spec"]["containers"]
    fields = {"metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index)}
    env = {
        each["name"]: each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        for each in container["env"]
    }
    env |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(port), "PET_NPROC_PER_NODE": "1"}
    env |= {
        "ARGS": shlex.join(words),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    command = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], w) for w in container["command"]]
    return started(command, f"node-{index}.log", env)


@pytest.mark.slow
def test_two_nodes_lose_a_pod_and_end_with_the_unbroken_weights(shards):
    words, port = (
        tiny(shards, "train.steps=120", "run.checkpoint_every=5", "data.lanes=2"),
        free_port(),
    )
    finish(torchrun(2, [*words, "run.dir=unbroken"]))
    with node(0, words, port) as first, node(1, words, port) as second:
        first.until(lambda: len(logged()) > 7)
        second.kill()
        assert first.wait(60) != 0
        assert "Another rank has died" in first.output
    with node(0, words, port) as first, node(1, words, port) as second:
        assert (first.wait(), second.wait()) == (0, 0), first.output
    assert result_of()["resumed_from_step"] >= 5
    assert same_weights("run", "unbroken")

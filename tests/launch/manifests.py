"""The Kubernetes manifests as kubectl renders them, once a user has edited the settings."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.jobs import ROOT

FOLDERS = ["build-shards", "one-node", "multi-node", "jobset", "trainjob", "study"]


def rendered(folder, image="mine/msda:1", uncommented=(), **settings):
    if not shutil.which("kubectl"):
        pytest.skip("needs kubectl")
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(ROOT / "launch/kubernetes", Path(scratch, "copy"))
        text = (file := copy / "settings/kustomization.yaml").read_text()
        name, _, tag = image.rpartition(":")
        text = re.sub(r"newName: .*\n.*", f'newName: {name}\n    newTag: "{tag}"', text)
        for key, value in settings.items():
            text, count = re.subn(rf"- {key}=.*", f"- {key}={value}", text)
            assert count == 1, key
        for start in uncommented:
            text = re.sub(rf"# (?= *{re.escape(start)})", "", text)
        file.write_text(text)
        printed = subprocess.check_output(["kubectl", "kustomize", copy / folder], text=True)
    return list(yaml.safe_load_all(printed))


def below(tree, key):
    """Every mapping in `tree` that has `key`."""
    if isinstance(tree, dict) and key in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from below(each, key)


def pods_of(manifest):
    return [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{number}"}, "spec": spec}
        for number, spec in enumerate(below(manifest, "containers"))
    ]

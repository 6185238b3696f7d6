"""What a run takes from the file that `model.pretrained` names."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from msda_dist.config.resolving import config_from_words
from msda_dist.errors import InputError
from msda_dist.job.preparation import prepare
from tests.jobs import ALONE, tiny, train

CHECKPOINT = "run/checkpoints/step-00000002"


@pytest.fixture(scope="module")
def parents(shards, tmp_path_factory):
    folders = {frozen: tmp_path_factory.mktemp("parent") for frozen in (False, True)}
    for frozen, folder in folders.items():
        words = f"run.dir={folder}", f"model.frozen={frozen}", "run.checkpoint_every=2"
        train(tiny(shards, *words, "train.steps=3"))
    return folders


def start(shards, pretrained, *more):
    words = tiny(shards, f"model.pretrained={pretrained}", "train.seed=1", "run.dir=next", *more)
    prepared = prepare(config_from_words(words), ALONE)
    notes = [note for note in prepared.notes if "starts from" in note]
    return prepared.method, " ".join(notes)


@pytest.mark.parametrize("state", ["finished", "unfinished", "frozen", "of 0.1.0"])
@pytest.mark.parametrize("file", ["", "/state.safetensors"])
def test_a_checkpoint_gives_its_classifier_too(parents, shards, state, file):
    shutil.copytree(parents[state == "frozen"], "run")
    if state == "unfinished":
        Path("run/model.json").unlink()
    elif state == "of 0.1.0":
        record = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(
            json.dumps({k: record[k] for k in record.keys() - {"model"}})
        )
    method, note = start(shards, CHECKPOINT + file, f"model.frozen={state == 'frozen'}")
    stored = load_file(f"{CHECKPOINT}/state.safetensors")
    for name, tensor in method.state_dict().items():
        if name.startswith(("backbone.", "classifier.")) and "num_batches" not in name:
            assert torch.equal(tensor, stored[f"model/{name}"]), name
    assert not note


def test_a_classifier_that_is_left_behind_is_named(parents, shards):
    shutil.copytree(parents[False], "run")
    assert "another kind of head" in start(shards, CHECKPOINT, "method.name=mme")[1]
    for file in f"{CHECKPOINT}/state.safetensors", "run/model.safetensors":
        assert "with a new classifier" in start(shards, shutil.copy(file, "."))[1]


def test_cmsda_takes_a_refit_unless_it_classifies_its_projection(shards):
    words = tiny(shards, "method.name=cmsda", "train.refit=centred", "train.steps=1")
    assert train(words)["refit"] == "centred"
    with pytest.raises(InputError, match="replaces a linear classifier"):
        train([*words, "method.classify_on=projection", "run.dir=other"])

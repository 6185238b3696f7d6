"""`train.final_statistics=target`"""

import pytest
import torch
from safetensors.torch import load_file

from msda_dist.data.loading.inputs import Pixels
from msda_dist.errors import InputError
from msda_dist.serving.model import Model
from tests.jobs import learner_for, tiny, train


def test_the_model_then_predicts_as_training_mode_would_on_the_target(shards):
    train(words := tiny(shards, "run.statistics=false"))
    train([*words, "run.dir=target", "train.final_statistics=target"])
    before, after = (load_file(f"{run}/model.safetensors") for run in ("run", "target"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "running_" in name}

    loader = learner_for(words).loader
    images = Pixels.for_model(loader.inputs.read(list(loader.splits.target))[0].float())
    trained, adapted = (Model(run, "cpu").network for run in ("run", "target"))
    for layer in trained.modules():
        layer.training = isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
    torch.testing.assert_close(adapted.predict(images), trained.predict(images), atol=1e-4, rtol=0)


def test_a_network_without_such_statistics_is_refused(shards):
    with pytest.raises(InputError, match="no BatchNorm"):
        learner_for(tiny(shards, "model.norm=frozen", "train.final_statistics=target"))

"""Checkpoints as common training code saves them."""

import argparse
import collections
import enum
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from msda_dist.errors import InputError
from msda_dist.models.weight_files import load_weights, read_weights

NET = timm.create_model("resnet10t", num_classes=5)
STATE = NET.state_dict()


def prefixed(prefix, state=STATE):
    return {prefix + name: tensor for name, tensor in state.items()}


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


AttributeDict = type("AttributeDict", (dict,), {"__module__": "argparse"})
Mode = enum.Enum("Mode", ["MAX"], module="argparse")
ZEROS = {name: torch.zeros_like(tensor) for name, tensor in STATE.items()}
CHECKPOINTS = {
    "Lightning": {
        "state_dict": prefixed("model.backbone.") | {"loss.weight": torch.ones(5)},
        "hyper_parameters": AttributeDict(lr=0.1, data=Path("data"), mode=Mode.MAX),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
    },
    "timm": {"state_dict_ema": ZEROS, "state_dict": STATE, "args": argparse.Namespace(lr=0.1)},
    "the tutorial": {"model_state_dict": prefixed("module."), "loss": np.float64(0.3)},
    "MoCo": {"state_dict": prefixed("module.encoder_q.") | prefixed("module.encoder_k.", ZEROS)},
    "DINO": {"teacher": prefixed("backbone."), "log": collections.defaultdict(list, a=[1])},
    "a Sequential": prefixed("0.", torch.nn.Sequential(*list(NET.children())[:-1]).state_dict()),
    "with code": {"net": STATE, "extra": Payload()},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_the_tensors_are_found_and_no_code_runs(name, monkeypatch):
    with monkeypatch.context() as patch:
        for kind in AttributeDict, Mode:  # They can be saved, and cannot be imported afterwards.
            patch.setattr(argparse, kind.__name__, kind, raising=False)
        torch.save(CHECKPOINTS[name], "last.ckpt")
    fresh = timm.create_model("resnet10t", num_classes=0)
    load_weights(fresh, read_weights(Path("last.ckpt")), "last.ckpt")
    assert all(torch.equal(tensor, STATE[key]) for key, tensor in fresh.state_dict().items())
    assert not Path("ran").exists()


def test_weights_that_do_not_fit_are_shown_beside_those_wanted():
    other = timm.create_model("resnet18", num_classes=0)
    with pytest.raises(
        InputError, match=r"Found:  model\.conv1\.0\.weight \[24.*\n.*conv1\.weight"
    ):
        load_weights(other, prefixed("model."), "last.ckpt")

"""Vision transformers and ConvNeXt."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from msda_dist.models.building import build_backbone
from tests.jobs import WITHOUT_NAMES, advance, learner_for, tiny

TUNING = "optim.name=adamw", "optim.lr=0.001", "optim.layer_decay=0.5", "model.pretrained=false"


@pytest.mark.parametrize("name", sorted(set(WITHOUT_NAMES) - {"wbn"}))
@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext"])
def test_every_method_moves_the_last_blocks_and_no_others(shards, name, backbone):
    words = f"model.backbone={backbone}", "model.trainable_blocks=2", "data.image_size=32"
    learner = learner_for(tiny(shards, f"method.name={name}", *words, *TUNING))
    net = learner.method.backbone.net
    before = {key: tensor.clone() for key, tensor in net.named_parameters()}
    advance(learner, range(6))
    learner.check_finite()
    last = ("blocks.4", "blocks.5", "norm.", "stages.3.blocks", "head.")
    for key, tensor in net.named_parameters():
        assert torch.equal(tensor, before[key]) != key.startswith(last), key


def test_each_block_learns_at_a_share_of_the_next_ones_rate(shards):
    words = "model.backbone=test_vit", "method.name=source_only", "optim.rates.heads=3"
    learner = learner_for(tiny(shards, *words, *TUNING, "optim.warmup=0", "optim.weight_decay=0"))
    method = learner.method
    before = {key: tensor.clone() for key, tensor in method.named_parameters()}
    advance(learner, [0])
    # Adam's first step is the rate itself.
    for key, share in [
        ("classifier.weight", 3),
        ("backbone.net.norm.weight", 1),
        ("backbone.net.blocks.5.mlp.fc1.weight", 1),
        ("backbone.net.blocks.3.attn.proj.weight", 0.25),
        ("backbone.net.patch_embed.proj.weight", 0.5**6),
    ]:
        moved = (method.get_parameter(key) - before[key]).abs().max().item()
        assert moved == pytest.approx(0.001 * share, rel=0.01), key


def test_a_vits_weights_serve_another_image_size():
    original = timm.create_model("test_vit", img_size=64)
    original.pos_embed.data[:, 1:] = torch.arange(4.0).repeat_interleave(4)[:, None]
    save_file(original.state_dict(), "vit.safetensors")
    positions = build_backbone("test_vit", "vit.safetensors", (64, 32)).net.pos_embed.detach()
    torch.testing.assert_close(positions[0, 0], original.pos_embed[0, 0])
    np.testing.assert_allclose(positions[0, 1:, 0], [0, 0, 1, 1, 2, 2, 3, 3], atol=1e-5)

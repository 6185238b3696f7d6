import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from msda_dist.errors import InputError
from msda_dist.models.building import build_backbone
from msda_dist.models.norm import FrozenNorm, SyncNorm, replace_batch_norms
from msda_dist.randomness import Draws


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("resnet18", 512),
        ("timm/resnet50.a1_in1k", 2048),
        ("torchvision/resnet101", 2048),
        ("microsoft/resnet-18", 512),
        ("vit_tiny_patch16_224", 192),
        ("shufflenet_v2_x0_5", 1024),
        ("digits_cnn", 2048),
    ],
)
def test_a_name_gives_features_of_the_known_width(name, width):
    backbone = build_backbone(name, False, (32, 48))
    assert backbone(torch.rand(2, 3, 32, 48)).shape == (2, width) == (2, backbone.width)


@pytest.mark.parametrize("file", ["weights.pth", "weights.safetensors"])
def test_a_weights_file_gives_the_features_of_the_network_that_it_came_from(file):
    original = torchvision.models.resnet18().eval()
    state = {f"module.{name}": tensor for name, tensor in original.state_dict().items()}
    torch.save({"state_dict": state}, file) if file.endswith("pth") else save_file(state, file)
    original.fc = torch.nn.Identity()
    images = torch.rand(2, 3, 32, 32)
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    ours = build_backbone("resnet18", file, (32, 32)).eval()(images)
    torch.testing.assert_close(ours, original(normalise(images)))


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_weights_that_cannot_be_had_are_an_error_with_the_alternatives(monkeypatch):
    torch.save(torchvision.models.resnet34().state_dict(), "deeper.pth")
    torch.save({"conv1.weight": RunsCode()}, "code.pth")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name, pretrained, expected in [
        ("microsoft/resnet-18@0000", True, "model.pretrained=FILE.*model.pretrained=false"),
        ("digits_cnn", True, "no published weights.*model.pretrained=false"),
        ("resnet18", "absent.pth", "is not a file"),
        ("resnet18", "deeper.pth", "do not fit"),
        ("resnet18", "code.pth", "Cannot read weights"),
        ("resnet-18", False, "Did you mean 'resnet18'"),
        ("resnet18.a1_in1", True, "Did you mean 'resnet18.a1_in1k'"),
    ]:
        with pytest.raises(InputError, match=expected):
            build_backbone(name, pretrained, (32, 32))
    assert not Path("ran").exists()


@pytest.mark.slow
def test_the_hub_resnet_puts_real_photos_of_one_class_together(real_data):
    from msda_dist.data.loading.decoding import to_input

    folders = sorted((real_data / "pacs/photo").iterdir())
    paths = [path for folder in folders for path in sorted(folder.iterdir())[:6]]
    pixels = np.stack([to_input(path.read_bytes(), (160, 160), "squash") for path in paths])
    backbone = build_backbone("microsoft/resnet-18", True, (160, 160)).eval()
    features = torch.nn.functional.normalize(
        backbone(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    )
    neighbours = (features @ features.T).fill_diagonal_(0).argmax(1)
    assert (neighbours // 6 == torch.arange(len(paths)) // 6).float().mean() > 0.85


@pytest.mark.parametrize(
    ("count", "trained"), [(0, set()), (2, {"layer4"}), (6, {"layer2", "layer3", "layer4"})]
)
def test_only_the_last_blocks_are_trained(count, trained):
    net = build_backbone("resnet18", False, (32, 32), count).net
    for name, parameter in net.named_parameters():
        assert parameter.requires_grad == (name.partition(".")[0] in trained)


def test_dropout_follows_the_keys_and_not_the_generator():
    net = build_backbone("digits_cnn", None, (32, 32)).net
    dropped = []
    net.second.register_forward_pre_hook(lambda _, inputs: dropped.append(inputs[0] == 0))
    images = torch.rand(4, 3, 32, 32)
    for step in (0, 0, 1):
        net(images, Draws(0, step, "source", np.arange(4)).keys("weak"))
    assert torch.equal(dropped[0], dropped[1])
    assert not torch.equal(dropped[0], dropped[2])
    assert dropped[0].float().mean() == pytest.approx(0.75, abs=0.03)  # ReLU zeroes half as well.


@pytest.mark.parametrize("kind", [SyncNorm, FrozenNorm])
def test_our_norms_equal_torchs_also_with_timms_folded_activation(kind):
    stock, ours = (timm.create_model("test_efficientnet").double() for _ in range(2))
    replace_batch_norms(ours, kind)
    ours.load_state_dict(stock.state_dict())
    stock.train(kind is SyncNorm)
    images = torch.rand(4, 3, 32, 32, dtype=torch.float64)
    torch.testing.assert_close(ours(images), stock(images))
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())

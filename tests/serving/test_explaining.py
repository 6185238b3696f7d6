"""Heat maps find a cue that was planted, and only if the model has learnt it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

from msda_dist.cli import main
from msda_dist.models.network import Architecture, Network
from msda_dist.reports import explanations
from msda_dist.serving.explaining import Labelled, explain, few_of_each_class, shards_at_hand
from msda_dist.serving.heat_maps import heat_maps
from msda_dist.serving.loading import LoadedModel
from tests.jobs import tiny, train

COLOURS = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])


def with_cues(count):
    """The class is the colour of one of 24 squares. A white one and a black one say nothing."""
    images, labels = 0.25 + 0.5 * torch.rand(count, 3, 32, 48), torch.arange(count) % len(COLOURS)
    cells = torch.arange(24).view(4, 6).repeat_interleave(8, 0).repeat_interleave(8, 1)
    chosen = torch.stack([torch.randperm(24)[:3] for _ in labels])
    for image, label, (cue, white, black) in zip(images, labels, chosen, strict=True):
        image[:, cells == cue] = COLOURS[label, :, None]
        image[:, cells == white], image[:, cells == black] = 1, 0
    return images, labels, cells == chosen[:, 0, None, None]


def hits(network, images, masks):
    """The share of maps whose hottest place lies on the cue, or within 4 px of it."""
    hottest = heat_maps(network.eval(), images)[2].flatten(1).argmax(1)
    near = torch.nn.functional.max_pool2d(masks.float(), 9, 1, 4)
    return near.flatten(1)[range(len(masks)), hottest].mean()


# Chance is 0.14. So small a transformer knows some classes by the cues that are absent.
@pytest.mark.parametrize(
    ("kind", "least"), [("convolutional", 0.9), ("class token", 0.5), ("attention pool", 0.5)]
)
def test_the_map_is_on_a_planted_cue_once_the_network_has_learnt_it(kind, least):
    torch.manual_seed(0)
    network = Network(Architecture(backbone="small_cnn", classes=6, height_width=(32, 48)))
    if kind != "convolutional":
        sizes = {"embed_dim": network.backbone.width, "depth": 2, "num_heads": 4, "mlp_ratio": 1}
        if kind == "attention pool":
            sizes |= {"class_token": False, "global_pool": "map"}
        network.backbone.net = VisionTransformer((32, 48), 4, num_classes=0, **sizes)
    images, labels, masks = with_cues(40)
    untrained, optimiser = hits(network, images, masks), torch.optim.Adam(network.parameters())
    for _ in range(60):
        batch, truth, _ = with_cues(18)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network.train().predict(batch)[0], truth).backward()
        optimiser.step()
    assert (network.eval().predict(images)[0].argmax(1) == labels).all()
    assert hits(network, images, masks) > max(least, 2 * untrained)


def test_swin_pools_a_feature_map_so_its_heat_is_the_class_activation_map():
    torch.manual_seed(0)
    swin = Architecture(backbone="swin_tiny_patch4_window7_224", classes=3, height_width=(224, 224))
    network, pooled = Network(swin).eval().requires_grad_(False), []
    network.backbone.net.head.register_forward_pre_hook(lambda _, given: pooled.extend(given))
    logits, _, heat = heat_maps(network, torch.rand(1, 3, 224, 224))
    weights = network.classifier.weight
    activation = (pooled[0].detach() @ (weights[logits.argmax()] - weights.mean(0))).relu()
    expected = torch.nn.functional.interpolate(activation[None], 224, mode="bilinear")[0]
    assert torch.allclose(heat, expected / expected.max(), atol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "side"), [("resnet10t", 64), ("convnext_atto", 64), ("test_vit", 160)]
)
def test_other_families_get_a_map_that_varies(backbone, side):
    network = Network(Architecture(backbone=backbone, classes=3, height_width=(side, side)))
    maps = heat_maps(network.eval().requires_grad_(False), torch.rand(1, 3, side, side))[2]
    assert maps.shape == (1, side, side) and maps.max() == 1 and 0 <= maps.min() < 0.7


@pytest.mark.parametrize("frozen", ["false", "true"])
def test_the_nearest_are_sources_of_the_class_and_the_answers_are_predicts(shards, images, frozen):
    train(tiny(shards, "method.name=source_only", "train.steps=60", f"model.frozen={frozen}"))
    model, files = LoadedModel("run"), sorted(images.glob("blue/*/[0-5].png"))
    labelled = Labelled.of(model, shards_at_hand(Path("run")), ["blue", "green"])
    for file, found in zip(
        files, explain(model, ((f, f.read_bytes()) for f in files), labelled), strict=True
    ):
        assert found.neighbours[0].path == file.relative_to(images).as_posix()
        assert {each.label for each in found.neighbours} == {file.parent.name} == {found.class_name}


def test_the_page_outlasts_a_bad_file_and_shows_no_label_of_the_target(shards, images, monkeypatch):
    train(tiny(shards))
    Path("<b>.png").write_text("no image")
    words = ["explain", "run", str(images / "red/cat"), "<b>.png", "--out", "why"]
    assert main(words) == 0
    page = Path("why/explain.html").read_text()
    assert page.count('alt="Its heat map"') == 9 and "&lt;b&gt;.png" in page
    assert 'alt="red/' not in page and page.count('alt="blue/') + page.count('alt="green/') == 36
    assert main(["report", "run"]) == 0 and Path("run/figures/heat-maps.png").exists()
    monkeypatch.setattr(explanations, "MAX_IMAGES", 9)
    assert main(words) == 2 and Path("why/explain.html").read_text() == page


def test_a_report_shows_each_class_and_no_more_than_its_limit():
    assert few_of_each_class(np.array([2, 0, 2, 2, 2, 0])) == [1, 5, 0, 2, 3]
    assert few_of_each_class(np.array([0, 1, 1, 2, 2]), most=2) == [1, 3]

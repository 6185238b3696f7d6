"""Whether heat maps find a cue that was planted in real images.

python -m benchmarks.heat_maps SHARDS [BACKBONE:PIXELS ...]

Each image gets a tile of stripes, and one of rings or of checks, which is its class. A linear
classifier is fitted to the backbone's features. Random weights are the control.

The classifier also learns a third class, which has only the stripes. Without it, one class could be
known by the lack of the other's tile, and its own tile would be no evidence.
"""

import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from msda_dist.cli.tables import print_table
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.models.network import Architecture, Network
from msda_dist.serving.heat_maps import heat_maps

LEARNT, SCORED, CELLS = 180, 60, 4
BACKBONES = (
    "microsoft/resnet-18:224",
    "microsoft/resnet-18:96",
    "facebook/dinov2-small:224",
    "google/siglip-base-patch16-224:224",
    "swin_tiny_patch4_window7_224.ms_in1k:224",
)


def with_cues(store, side):
    """Images, their classes, and the cell of a 4 × 4 grid that holds each one's cue."""
    samples = list(whole_domain(store.manifest, min(store.manifest.domains)))[: LEARNT + SCORED]
    images = ShardReader(store, (side, side), "squash").images(samples).permute(0, 3, 1, 2) / 255
    labels = np.concatenate([np.arange(LEARNT) % 3, np.arange(SCORED) % 2])
    random, step = np.random.default_rng(0), side // CELLS
    cells = np.array([random.permutation(CELLS**2)[:2] for _ in labels])
    places = torch.linspace(-1, 1, step)
    rings = torch.cos(9 * torch.hypot(places[:, None], places)) > 0
    checks = torch.sin(6 * places[:, None]) * torch.sin(6 * places) > 0
    stripes = torch.sin(6 * (places[:, None] + places)) > 0
    for image, label, (cue, other) in zip(images, labels, cells, strict=True):
        tiles = [{cue: rings}, {cue: checks}, {}][label] | {other: stripes}
        for cell, tile in tiles.items():
            top, left = (step * each for each in divmod(cell, CELLS))
            image[:, top : top + step, left : left + step] = tile
    return images, labels, cells[:, 0]


def fitted(backbone, images, labels):
    """The network, and the rows that it has not learnt and classifies rightly."""
    side = images.shape[2]
    architecture = Architecture(backbone=backbone, classes=3, height_width=(side, side))
    network = Network(architecture, pretrained=True).eval().requires_grad_(False)
    features = torch.cat([network.backbone(batch) for batch in images.split(8)]).numpy()
    regression = LogisticRegression(max_iter=1000).fit(features[:LEARNT], labels[:LEARNT])
    network.classifier.weight.copy_(torch.tensor(regression.coef_))
    network.classifier.bias.copy_(torch.tensor(regression.intercept_))
    is_right = regression.predict(features[LEARNT:]) == labels[LEARNT:]
    return network, LEARNT + np.flatnonzero(is_right)


def hits(network, images, cells):
    """The share of maps whose hottest place is in the cue's cell."""
    maps = torch.cat([heat_maps(network, batch)[2] for batch in images.split(4)])
    down, across = np.divmod(maps.flatten(1).argmax(1).numpy(), maps.shape[2])
    step = maps.shape[2] // CELLS
    return np.mean(down // step * CELLS + across // step == cells)


if __name__ == "__main__":
    torch.manual_seed(0)
    table = [["backbone", "classifier's accuracy", "hottest on the cue", "with random weights"]]
    for name, _, side in (word.partition(":") for word in sys.argv[2:] or BACKBONES):
        images, labels, cells = with_cues(open_store(sys.argv[1]), int(side))
        network, right = fitted(name, images, labels)
        at_random = Network(network.architecture_).eval().requires_grad_(False)
        found = (hits(each, images[right], cells[right]) for each in (network, at_random))
        shares = len(right) / SCORED, *found
        table.append([f"{name} at {side} px", *(f"{share:.0%}" for share in shares)])
    print_table(table)

"""The two things that an engineer would write in an hour. Neither sees a target image."""

import math
import time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.loading.reader import ShardReader
from msda_dist.models.building import build_backbone

TRAINED_SIZE, BATCH, RATE, SHIFT, JITTER = 64, 32, 5e-4, 4, 0.3


def pixels(store, images, size):
    values = ShardReader(store, (size, size), "squash").read(list(images))[0]
    return values.permute(0, 3, 1, 2) / 255


def logistic_regression(features, labels, of_target):
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    return (
        make_pipeline(StandardScaler(), regression).fit(features, labels).predict_proba(of_target)
    )


def fine_tuned(store, sources, labels, target, seconds):
    """All of ResNet-18 under AdamW and a cosine, for so many seconds of this process's CPU time.

    Returns the target's probabilities, and how many passes over the sources that time paid for.
    """
    torch.manual_seed(0)
    started, name = time.process_time(), read_recipe("fine-tune")["model"]["backbone"]
    backbone = build_backbone(name, True, (TRAINED_SIZE, TRAINED_SIZE))
    network = torch.nn.Sequential(backbone, torch.nn.Linear(backbone.width, labels.max() + 1))
    optimiser = torch.optim.AdamW(network.train().parameters(), RATE, fused=True)
    images, chances = pixels(store, sources, TRAINED_SIZE), 1 / np.bincount(labels)[labels]
    passes = 0
    while (progress := (time.process_time() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * progress)) / 2
        rows = torch.multinomial(torch.from_numpy(chances), BATCH, replacement=True)
        optimiser.zero_grad()
        F.cross_entropy(network(augmented(images[rows])), torch.from_numpy(labels)[rows]).backward()
        optimiser.step()
        passes += BATCH / len(labels)
    with torch.no_grad():
        batches = pixels(store, target, TRAINED_SIZE).split(64)
        return torch.cat([network.eval()(batch) for batch in batches]).softmax(1).numpy(), passes


def augmented(images):
    """Small shifts, and changes of brightness and contrast."""
    padded, corners = F.pad(images, [SHIFT] * 4, "reflect"), (len(images), 2)
    shifted = torch.stack(
        [
            image[:, top : top + TRAINED_SIZE, left : left + TRAINED_SIZE]
            for image, (top, left) in zip(
                padded, torch.randint(2 * SHIFT + 1, corners), strict=True
            )
        ]
    )
    brightness, contrast = 1 + JITTER * (2 * torch.rand(2, len(images), 1, 1, 1) - 1)
    mean = shifted.mean((1, 2, 3), keepdim=True)
    changed = (brightness * (mean + contrast * (shifted - mean))).clamp(0, 1)
    return changed.contiguous(memory_format=torch.channels_last)

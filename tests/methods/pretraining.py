"""A tiny transformer that has seen the demo's digits, standing in for a pretrained one."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from msda_dist.models.building import build_backbone

BACKBONE, SIDE = "test_vit", 32
_STEPS, _BATCH = 700, 64


def pretrained_transformer(images, to):
    """It learns from every domain, the target too, so its accuracies say nothing of adapting."""
    files = sorted(images.glob("*/*/*.png"))
    pixels = np.float32([Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files])
    pixels = torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    labels = torch.tensor([int(file.parent.name) for file in files])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        backbone = build_backbone(BACKBONE, False, (SIDE, SIDE))
        model = torch.nn.Sequential(backbone, torch.nn.Linear(backbone.width, 10))
        optimiser = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.003, total_steps=_STEPS)
        for _ in range(_STEPS):
            rows, shift = torch.randint(len(files), (_BATCH,)), torch.randint(-2, 3, (2,)).tolist()
            F.cross_entropy(model(pixels[rows].roll(shift, (2, 3))), labels[rows]).backward()
            optimiser.step(), optimiser.zero_grad(), schedule.step()
    save_file(backbone.net.state_dict(), to)
    return to

"""A method that goes wrong at chosen steps, on the last rank alone if there are several."""

import os

import torch
import torch.nn.functional as F

from msda_dist.extending import Method, MethodOptions, Needs, Outcome


class Faulty(Method):
    name = "faulty"

    class Options(MethodOptions):
        spike: float = 0
        at: int = 0
        nan_at: int = 0
        crash_at: int = 0
        high_from: int = 10**6
        dead_from: int = 10**6

    def __init__(self, options, task):
        super().__init__(options, task)
        self.needs = Needs(source=("weak",))
        self.register_buffer("step", torch.tensor(0))

    def classify(self, features):
        logits = super().classify(features)
        if self.step < self.options.dead_from:
            return logits
        return 0 * logits + torch.eye(logits.shape[1])[0]

    def loss(self, batch):
        options, step = self.options, int(self.step.add_(1))
        is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
        if is_last and step == options.crash_at:
            raise ValueError("on purpose")
        logits = self.classify(self.backbone(*batch.source.views["weak"]))
        error = F.cross_entropy(logits, batch.source.labels) + 10 * (step >= options.high_from)
        x = {options.at: options.spike, options.nan_at: torch.nan}.get(step, 0) if is_last else 0
        return Outcome({"classification": error, "x": error.new_tensor(x)}, {})

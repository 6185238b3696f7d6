"""Methods of a user's that handle their weights themselves, in the loss or after the step."""

import copy

import torch
import torch.nn.functional as F

from msda_dist.extending import Method, Needs, Outcome, global_mean


class Plain(Method):
    """It reads a weight as an attribute, which ZeRO follows."""

    name = "plain"
    needs = Needs(source=("weak",))

    def loss(self, batch):
        features = self.backbone(*batch.source.views["weak"])
        error = F.cross_entropy(self.classify(features), batch.source.labels)
        return Outcome({"error": error, "more": self.more(features)}, {})

    def more(self, features):
        return self.classifier.weight.square().mean()


class Teacher(Plain):
    name = "teacher"

    def __init__(self, options, task):
        super().__init__(options, task)
        self.teacher = copy.deepcopy(self.classifier).requires_grad_(False)

    def more(self, features):
        self.average()
        return F.mse_loss(self.classify(features), self.teacher(features.detach()))

    @torch.no_grad()
    def average(self):
        for mean, new in zip(self.teacher.parameters(), self.classifier.parameters(), strict=True):
            mean.lerp_(new, 0.5)


class Assigning(Teacher):
    name = "assigning"

    def average(self):
        self.teacher.weight.data = (self.teacher.weight.data + self.classifier.weight.data) / 2


class Surveying(Teacher):
    name = "surveying"
    surveys = (0.3,)

    def average(self):
        pass

    def survey(self, images):
        return {"brightness": images.flatten(1).mean(1)}

    def remember(self, ids, found):
        super().average()


class Penalising(Plain):
    name = "penalising"

    def more(self, features):
        return sum(weight.square().sum() for weight in self.backbone.parameters()) / 100


class Clipping(Plain):
    name = "clipping"

    def loss(self, batch):
        self.classifier.weight.data.clamp_(-0.01, 0.01)
        return super().loss(batch)


class Hooked(Plain):
    name = "hooked"

    def after_step(self, batch):
        self.classifier.weight.clamp_(-0.05, 0.05)
        logits = self.classify(self.backbone(*batch.source.views["weak"]))
        size = sum(weight.square().sum() for weight in self.parameters()).sqrt()
        self.classifier.bias.data = self.classifier.bias - global_mean(logits) / size


class Spare(Plain):
    name = "spare"

    def __init__(self, options, task):
        super().__init__(options, task)
        self.spare = torch.nn.Linear(2, 2)

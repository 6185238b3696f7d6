"""The baseline that never sees the target."""

import torch.nn.functional as F

from msda_dist.data.batch import Batch, Needs, ViewName
from msda_dist.losses.statistics import accuracy
from msda_dist.methods.base import Method, MethodOptions, Outcome, Task


class SourceOnlyOptions(MethodOptions):
    views: ViewName = "weak"
    """The augmentation to train on: `weak` or `strong`."""


class SourceOnly(Method):
    """Cross-entropy on the sources. No target image passes through the network."""

    name = "source_only"
    display_name = "Source only"
    paper = "The usual baseline"
    Options = SourceOnlyOptions

    def __init__(self, options: SourceOnlyOptions, task: Task) -> None:
        super().__init__(options, task)
        self.view = options.views
        self.needs = Needs(source=(self.view,))

    def loss(self, batch: Batch) -> Outcome:
        source = batch.source
        logits = self.classify(self.backbone(*source.views[self.view]))
        return Outcome(
            {"classification": F.cross_entropy(logits, source.labels)},
            {"source_accuracy": accuracy(logits, source.labels)},
        )

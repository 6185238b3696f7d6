"""A method that learns the sources, and is of no use on the target."""

import torch.nn.functional as F

from msda_dist.extending import OneView, Outcome
from msda_dist.methods.base import OneViewOptions


class Useless(OneView):
    """It teaches that every target image is of the first class."""

    name = "useless"
    Options = OneViewOptions

    def loss(self, batch):
        views = (side.views[self.view] for side in (batch.source, batch.target))
        source, target = map(self.classify, self.features("shared", *views))
        losses = {
            "classification": F.cross_entropy(source, batch.source.labels),
            "harm": -target.log_softmax(1)[:, 0].mean(),
        }
        return Outcome(losses, {})

"""The classifier of a vision-language model: the class whose prompts are nearest to the image."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt

from msda_dist.engine.inference import predicting
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.linear import Linear
from msda_dist.methods.base import Method
from msda_dist.models.network import has_linear_classifier
from msda_dist.settings import Added, Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data


class ZeroShotOptions(Settings):
    images: Annotated[PositiveInt, Added(before=2048)] = 2048
    """A head that is not linear is distilled from the text head, on this many target images."""
    steps: Annotated[PositiveInt, Added(before=200)] = 200
    """The steps of Adam that it takes."""
    lr: Annotated[PositiveFloat, Added(before=0.01)] = 0.01
    """Their learning rate."""


class ZeroShot(Stage):
    name = "zero_shot"
    Options = ZeroShotOptions
    options: ZeroShotOptions
    changes = "classifier"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        assert data.zero_shot_weights is not None
        method = model.network
        # Only a method that is about to train needs to keep its kind of head.
        if has_linear_classifier(method) or not isinstance(method, Method):
            return model.with_head(Linear.without_bias(data.zero_shot_weights))

        sample = data.splits.sample_of(data.target, self.options.images)
        with predicting(method, world, full_precision=True):
            rows = model.cache.inference.without_labels().over(
                sample, lambda inputs: {"features": method.backbone(inputs)}
            )
        features = torch.from_numpy(rows["features"]).to(world.device)
        answers = (features @ torch.from_numpy(data.zero_shot_weights).to(features).T).softmax(1)
        parts = [getattr(method, name) for name in method.inference_parts if name != "backbone"]
        optimiser = torch.optim.Adam(torch.nn.ModuleList(parts).parameters(), self.options.lr)
        method.eval()  # BatchNorm then uses the running statistics, as prediction will.
        for _ in range(self.options.steps):
            F.cross_entropy(method.classify(features), answers).backward()
            optimiser.step()
            method.zero_grad()
        method.train()
        return model.with_changed_network()

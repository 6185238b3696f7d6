"""Knowledge distillation (Hinton et al., 2015): a small network learns the model's answers."""

import hashlib
import math
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from scipy.special import softmax
from torch import Tensor

from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Subset, joined
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.features.grouping import balanced_weights
from msda_dist.models.network import Architecture, Network
from msda_dist.progress import track
from msda_dist.runs.snapshots import Arrays
from msda_dist.settings import Settings
from msda_dist.stages.base import Stage
from msda_dist.stages.data import Data

RESNET_18 = "microsoft/resnet-18@65a5785d9156231087c481e0c7dd33a5ff6f7e3e"
_WARM_UP, _WEIGHT_DECAY, _MIN_CROP = 0.05, 0.05, 0.75
_CROPS_UNTIL = 0.75
"""Later steps show whole images, as prediction does. A crop is resampled, which blurs it, and a
student that has seen only crops misjudges sharp textures (Touvron et al., 2019)."""


class DistillationOptions(Settings):
    backbone: str = RESNET_18
    """The student's, which starts from its published weights if it has any."""
    image_size: PositiveInt = 128
    """The side of the student's input."""
    steps: PositiveInt = 1000
    """Of AdamW, under a cosine."""
    batch: PositiveInt = 32
    """Half of a batch is of the target."""
    lr: PositiveFloat = 0.0005
    """The highest learning rate."""
    temperature: PositiveFloat = 2
    """Both networks' logits are divided by this."""
    images: PositiveInt = 20_000
    """The student sees about this many source images at most, and as many target images."""
    flip: bool = False
    """Whether the student also sees mirrored images."""


class Distillation(Stage):
    """Rank 0 trains the student alone, so that the number of ranks changes nothing."""

    name = "distillation"
    Options = DistillationOptions
    options: DistillationOptions
    changes = "whole model"

    def fit(self, model: ModelState, data: Data, world: World) -> ModelState:
        options, splits, inference = self.options, data.splits, model.cache.inference
        if not splits.sources:
            raise InputError("Distillation needs the sources' images.")
        store, size = inference.inputs.reader.store, (options.image_size,) * 2
        sources = data.source_sample(options.images, store)
        target = splits.sample_of(data.target, options.images)
        images = joined([sources, target])
        answers, chances = self._answers(model, sources, target)
        reader = ShardReader(store, size, inference.inputs.reader.fit)
        architecture = Architecture(
            backbone=options.backbone, classes=answers.shape[1], height_width=size
        )

        def learn() -> Arrays:
            with torch.random.fork_rng([]):
                torch.manual_seed(0)
                student = Network(architecture, pretrained=None).to(world.device, inference.dtype)
                self._train(student, reader, images, answers, chances)
            return {name: each.cpu().numpy() for name, each in student.state_dict().items()}

        key = self.name, options, hashlib.sha256(answers.round(4).tobytes()).hexdigest()
        weights = world.on_rank_zero(lambda: data.fit_cache(key, learn), is_slow=True)
        student = Network(architecture).to(world.device, inference.dtype)
        student.load_state_dict({name: torch.from_numpy(each) for name, each in weights.items()})
        cache = OutputCache(student.eval(), replace(inference, inputs=Pixels(reader)), splits)
        return ModelState(cache, figures={**model.figures, "student": options.backbone})

    def _answers(
        self, model: ModelState, sources: Subset, target: Subset
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each image's probabilities, and its chance of being drawn. Classes are drawn alike."""
        known = model.outputs(sources)
        of_sources = softmax(known.logits / self.options.temperature, 1) / 2
        of_sources[np.arange(len(sources)), known.labels] += 0.5
        if not len(target):
            return of_sources, balanced_weights(known.labels)
        of_target = softmax(model.outputs(target).logits / self.options.temperature, 1)
        guesses = of_target.argmax(1)
        evenly = balanced_weights(guesses, len(guesses) / of_target.shape[1] / 2)
        chances = np.concatenate([balanced_weights(known.labels), evenly]) / 2
        return np.concatenate([of_sources, of_target]), chances

    def _train(
        self,
        student: Network,
        reader: ShardReader,
        images: Subset,
        answers: np.ndarray,
        chances: np.ndarray,
    ) -> None:
        options, samples, like = self.options, list(images), next(student.parameters())
        student.to(memory_format=torch.channels_last).train()
        optimiser = torch.optim.AdamW(student.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        drawn = np.random.default_rng(0).choice(
            len(samples), (options.steps, options.batch), p=chances
        )
        for step, rows in enumerate(track(drawn, options.steps, "Distilling")):
            done = (step + 0.5) / options.steps
            rate = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            optimiser.param_groups[0]["lr"] = options.lr * rate
            pixels = Pixels.for_model(reader.images([samples[row] for row in rows]).to(like))
            logits, _ = student.predict(
                self._cropped(pixels, _MIN_CROP if done < _CROPS_UNTIL else 1)
            )
            loss = F.cross_entropy(
                logits / options.temperature, torch.from_numpy(answers[rows]).to(logits)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    def _cropped(self, images: Tensor, min_side: float) -> Tensor:
        """A random window of each image, at the image's size."""
        sides = min_side + (1 - min_side) * torch.rand(len(images), 2)
        shifts = (1 - sides) * (2 * torch.rand(len(images), 2) - 1)
        if self.options.flip:
            sides[:, 0] *= 2 * torch.randint(2, (len(images),)) - 1
        windows = torch.cat([sides.diag_embed(), shifts[:, :, None]], 2).to(images)
        grid = F.affine_grid(windows, list(images.shape), align_corners=False)
        cropped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return cropped.contiguous(memory_format=torch.channels_last)

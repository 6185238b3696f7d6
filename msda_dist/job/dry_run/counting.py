"""Counting the operations and the memory of a run's step, on the meta device."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from msda_dist import devices
from msda_dist.collectives import as_if_alone
from msda_dist.config.schema import Config
from msda_dist.data.batch import Batch, LabelledStream, UnlabelledStream, View
from msda_dist.engine.hardware import Numerics, repays_compiling
from msda_dist.engine.inference import predicting
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import moments
from msda_dist.errors import InputError, first_line
from msda_dist.job.dry_run.meta_device import Counter, Work, empty, size_of, to_meta
from msda_dist.job.norms import set_norms
from msda_dist.job.preparation import Prepared
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.network import inference_state
from msda_dist.models.norm import set_ghost_groups

_PREDICTED_AT_ONCE = 64
_POINTS_OF_TRAINING = [point / 100 for point in range(100)]


@dataclass(frozen=True)
class Counts:
    """What one rank does and holds. Sizes are in bytes."""

    step: Work
    """The forward and backward passes of a step, as the mean over the run."""
    peak: int
    """The most that they hold at once: activations and gradients."""
    batch: int
    weights: int
    """Parameters and buffers."""
    gradients: int
    optimiser: int
    final_model: int
    prediction: Work
    """For one image, in full precision."""
    features: Work
    """For one image through a frozen backbone, before the first step."""
    width: int
    """The number of features."""
    surveys: int
    """How often the whole target is predicted during training."""


def count(prepared: Prepared, config: Config, ranks: int) -> Counts:
    """Count the prepared method under `config`, which may save memory in other ways than it did."""
    method, engine = copy.deepcopy(prepared.method), config.engine
    set_norms(method, config, ranks)
    gpu = torch.device(devices.GPU)
    if engine.compile is True or (engine.compile and repays_compiling(engine, gpu, prepared.steps)):
        set_ghost_groups(method, 1)  # Compiled, the groups together cost what one BatchNorm does.
    precision = "bf16" if engine.precision == "auto" else engine.precision
    numerics = Numerics(precision, None, fast_convolutions=False)
    objective = Objective(method, torch.device("cpu"), numerics, engine.activation_checkpointing)
    to_meta(method)
    try:
        with as_if_alone():
            return _count(objective, prepared, ranks, numerics.dtype)
    except RuntimeError as error:
        raise InputError(
            f"{method.name} cannot be counted without data ({first_line(error)}). A loss must not "
            "read a tensor's value, as .item() or indexing by a mask does. Use torch.where."
        ) from None


def _count(objective: Objective, prepared: Prepared, ranks: int, dtype: torch.dtype) -> Counts:
    method, config = objective.method, prepared.config
    backbone, batch = main_backbone(method), _batch(method, config, ranks, dtype)
    step, peak = Work(), 0
    for number, phase in enumerate(objective.phases if prepared.steps else ()):
        with Counter() as counter:
            objective(batch, number)[0].backward()
        objective.zero_grad()
        step += counter.work * fmean(map(phase.when, _POINTS_OF_TRAINING))
        peak = max(peak, counter.peak)

    images = _images(_PREDICTED_AT_ONCE, config, dtype)
    with predicting(method, None, full_precision=True):
        with Counter() as features:
            inputs = backbone.inputs_from(images)
        with Counter() as prediction:
            width = method.predict(inputs)[1].shape[1]
    gradients = size_of(each for each in method.parameters() if each.requires_grad)
    return Counts(
        step=step,
        peak=max(peak, features.peak),
        batch=size_of(v.images for s in batch.streams.values() for v in s.views.values()),
        weights=size_of(method.state_dict().values()),
        gradients=gradients,
        optimiser=gradients * len(moments(config.optim)),
        final_model=size_of(inference_state(method).values()),
        prediction=prediction.work * (1 / len(images)),
        features=features.work * (1 / len(images)),
        width=width,
        surveys=len(method.surveys),
    )


def _batch(method: Method, config: Config, ranks: int, dtype: torch.dtype) -> Batch:
    """A rank's batch, in the shapes that the loader gives."""
    backbone, data, needs = main_backbone(method), config.data, method.needs

    def stream(names: Iterable[str], rows: int) -> tuple[dict[str, View], Tensor]:
        numbers = empty(rows, dtype=torch.int64)
        views = {name: View(_images(rows, config, dtype), numbers) for name in names}
        if backbone.is_frozen:
            views = {n: View(empty(rows, backbone.width, dtype=dtype), numbers) for n in names}
        return views, numbers

    views, numbers = stream(needs.source, 0 if data.classes else data.source_batch // ranks)
    source = LabelledStream(views, numbers, numbers, numbers, numbers, numbers, numbers.to(dtype))
    views, numbers = stream(needs.target, data.target_batch // ranks if needs.target else 0)
    return Batch(source, UnlabelledStream(views, numbers, numbers), torch.zeros((), dtype=dtype))


def _images(rows: int, config: Config, dtype: torch.dtype) -> Tensor:
    return empty(rows, *config.data.height_width, 3, dtype=dtype).permute(0, 3, 1, 2)

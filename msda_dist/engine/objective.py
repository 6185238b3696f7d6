"""A method as the module that DDP or DeepSpeed wraps: on its device, in its precision, compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from msda_dist.data.batch import Batch
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.optimiser import parameter_groups
from msda_dist.methods.base import Method, Outcome
from msda_dist.models.backbone import backbones
from msda_dist.models.blocks import recompute_activations

Terms = dict[str, Tensor]


class Objective(nn.Module):
    def __init__(
        self, method: Method, device: torch.device, numerics: Numerics, recompute: bool = False
    ) -> None:
        super().__init__()
        self.method, self._recompute = method.to(device, numerics.dtype), recompute
        for backbone in backbones(method).values():
            backbone.low_precision = numerics.low_precision
            if recompute:
                recompute_activations(backbone.net)
        # A phase of frozen weights alone has nothing to do.
        trained = parameter_groups(method).keys()
        self.phases = [each for each in method.phases() if trained & set(each.groups or trained)]
        # The wrappers' own `forward` cannot be traced whole, so the function inside it is compiled.
        losses = {each.loss: numerics.compiled(_detaching(each.loss)) for each in self.phases}
        self._losses = [losses[phase.loss] for phase in self.phases]
        self._replays = numerics.cuda_graphs

    def forward(self, batch: Batch, phase: int) -> tuple[Tensor, Terms, Terms]:
        """The loss, and without gradient its terms and the statistics."""
        if self._replays:
            torch.compiler.cudagraph_mark_step_begin()
        losses, statistics = self._losses[phase](batch)
        total = torch.stack(list(losses.values())).sum()
        return total, self._kept(losses), self._kept(statistics)

    def phases_at(self, progress: float) -> list[int]:
        return [number for number, phase in enumerate(self.phases) if phase.when(progress)]

    @contextmanager
    def backward_pass(self) -> Iterator[None]:
        """A recomputed block would count its batch twice in BatchNorm's running statistics."""
        kept = [(buffer, buffer.clone()) for buffer in self.buffers()] if self._recompute else []
        yield
        for buffer, value in kept:
            buffer.copy_(value)

    def _kept(self, terms: Terms) -> Terms:
        """A CUDA graph's next replay overwrites its outputs."""
        return {n: t.detach().clone() if self._replays else t.detach() for n, t in terms.items()}


def _detaching(loss: Callable[[Batch], Outcome]) -> Callable[[Batch], tuple[Terms, Terms]]:
    """A compiled backward pass runs through every output, and 0 times a statistic's 0/0 is NaN."""

    def detached(batch: Batch) -> tuple[Terms, Terms]:
        losses, statistics = loss(batch)
        return losses, {name: value.detach() for name, value in statistics.items()}

    # Dynamo limits the compilations of each code object, so the phases must not share one.
    detached.__code__ = detached.__code__.replace()
    return detached

"""A method as the module that DDP or DeepSpeed wraps: on its device, in its precision, compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from msda_dist.data.batch import Batch
from msda_dist.engine.hardware import Numerics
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
        self.phases = method.phases()
        # The wrappers' own `forward` cannot be traced whole, so the function inside it is compiled.
        self._losses = [_compiled(phase.loss, numerics.compile_backend) for phase in self.phases]

    def forward(self, batch: Batch, phase: int) -> tuple[Tensor, Terms, Terms]:
        """The loss, and without gradient its terms and the statistics."""
        losses, statistics = self._losses[phase](batch)
        total = torch.stack(list(losses.values())).sum()
        return total, _detached(losses), _detached(statistics)

    @contextmanager
    def backward_pass(self) -> Iterator[None]:
        """A recomputed block would count its batch twice in BatchNorm's running statistics."""
        kept = [(buffer, buffer.clone()) for buffer in self.buffers()] if self._recompute else []
        yield
        for buffer, value in kept:
            buffer.copy_(value)


def _compiled(loss: Callable[[Batch], Outcome], backend: str | None) -> Callable[[Batch], Outcome]:
    return torch.compile(loss, backend=backend, fullgraph=True, dynamic=False) if backend else loss


def _detached(terms: Terms) -> Terms:
    return {name: value.detach() for name, value in terms.items()}

"""A method as the module that DDP or DeepSpeed wraps: on its device, in its precision, compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from msda_dist.collectives import is_alone
from msda_dist.data.batch import Batch
from msda_dist.engine.compiling import (
    compile_blocks,
    compile_modules,
    ghost_norms,
    repeats_its_blocks,
    with_separate_code,
)
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.method_state import MethodState
from msda_dist.engine.optimiser import parameter_groups
from msda_dist.methods.base import Method, Outcome
from msda_dist.models.backbone import Backbone, backbones, main_backbone
from msda_dist.models.blocks import recompute_activations
from msda_dist.models.norm import flattened, overwrite, running_statistics
from msda_dist.models.patch_conv import use_patch_products
from msda_dist.models.winograd import use_winograd

Terms = dict[str, Tensor]


class Objective(nn.Module):
    def __init__(
        self,
        method: Method,
        device: torch.device,
        numerics: Numerics,
        recompute: bool = False,
        ghost: bool = False,
    ) -> None:
        super().__init__()
        self.method = method.to(device, numerics.dtype)
        self.state = MethodState(method)
        in_pieces = main_backbone(method).micro_batches > 1
        by_blocks = _compiles_blocks(numerics, main_backbone(method))
        for backbone in backbones(method).values():
            backbone.low_precision = numerics.low_precision
            if numerics.fast_convolutions and device.type == "cpu":
                if numerics.precision == "fp32":
                    use_winograd(backbone.net)
                elif numerics.precision == "bf16":
                    use_patch_products(backbone.net)
            if by_blocks and not backbone.is_frozen:
                compile_blocks(backbone.net, numerics.compiled_block)
            elif numerics.small_parts_backend:
                compile_modules(ghost_norms(backbone.net), numerics.compiled_block)
            elif in_pieces and numerics.compile_backend:
                backbone.compiled_pass = numerics.compiled(with_separate_code(backbone.one_pass))
            if recompute:
                recompute_activations(backbone.net)
        self._recomputes = recompute or in_pieces
        self._shared_statistics = running_statistics(method) if ghost else []
        # A phase of frozen weights alone has nothing to do.
        trained = parameter_groups(method).keys()
        self.phases = [each for each in method.phases() if trained & set(each.groups or trained)]
        # The wrappers' own `forward` cannot be traced whole, so the function inside it is compiled.
        # With micro-batches its graph would hold each backbone many times, so they alone are.
        losses = {each.loss: _detaching(each.loss) for each in self.phases}
        if not (in_pieces or by_blocks):
            losses = {k: numerics.compiled(with_separate_code(loss)) for k, loss in losses.items()}
        self._losses = [losses[phase.loss] for phase in self.phases]
        self._replays = numerics.cuda_graphs
        self.compile_scope = (
            ("blocks" if by_blocks else "step") if numerics.compile_backend else None
        )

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
        nets = backbones(self.method).values() if self._recomputes else ()
        kept = [(buffer, buffer.clone()) for net in nets for buffer in net.buffers()]
        yield
        for buffer, value in kept:
            buffer.copy_(value)

    def average_running_statistics(self) -> None:
        """Under ghost groups, turn the mean over this rank's groups into the mean over all."""
        if self._shared_statistics and not is_alone():
            values = flattened(self._shared_statistics)
            dist.all_reduce(values)
            overwrite(self._shared_statistics, values / dist.get_world_size())

    def _kept(self, terms: Terms) -> Terms:
        """A CUDA graph's next replay overwrites its outputs."""
        return {n: t.detach().clone() if self._replays else t.detach() for n, t in terms.items()}


def _detaching(loss: Callable[[Batch], Outcome]) -> Callable[[Batch], tuple[Terms, Terms]]:
    """A compiled backward pass runs through every output, and 0 times a statistic's 0/0 is NaN."""

    def detached(batch: Batch) -> tuple[Terms, Terms]:
        losses, statistics = loss(batch)
        return losses, {name: value.detach() for name, value in statistics.items()}

    return detached


def _compiles_blocks(numerics: Numerics, backbone: Backbone) -> bool:
    """Where few blocks repeat, one graph costs no more to compile, and is launched faster."""
    if not numerics.compile_backend or numerics.cuda_graphs or backbone.is_frozen:
        return False
    scope = numerics.compile_scope
    return scope == "blocks" or (scope == "auto" and repeats_its_blocks(backbone.net))

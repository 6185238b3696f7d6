"""What a method keeps beside its trained weights: teachers, queues, and what `after_step` sets."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from msda_dist.data.batch import Batch
from msda_dist.errors import InputError
from msda_dist.methods.base import Method
from msda_dist.models.memory import Queue
from msda_dist.models.norm import learning_norms
from msda_dist.models.teacher import Teacher, teachers

Pairs = list[tuple[Tensor, Tensor]]
"""A teacher's tensors, each with the method's tensor that it follows."""


class MethodState:
    def __init__(self, method: Method) -> None:
        """This resets the teachers, because a stored model or a text head may have been loaded."""
        self._method = method
        self._averages = [_Average(teacher, method) for teacher in teachers(method).values()]
        self._queues = [each for each in method.modules() if isinstance(each, Queue)]
        self.has_hook = getattr(method.after_step, "__func__", None) is not Method.after_step
        self.is_empty = not (self._averages or self._queues or self.has_hook)
        averaged = [weight for each in self._averages for pair in each.weights for weight in pair]
        self.weights = list(method.parameters()) if self.has_hook else averaged
        """The weights that `advance` may read or change."""

    @torch.no_grad()
    def advance(self, batch: Batch, progress: float) -> None:
        """The hook comes first, so that teachers follow the weights as it leaves them."""
        self._method.after_step(batch)
        for average in self._averages:
            average.advance(progress)

    def mark_queues(self) -> Callable[[], None]:
        """The result takes back the rows that are pushed from now on."""
        kept = [(buffer, buffer.clone()) for queue in self._queues for buffer in queue.buffers()]
        return lambda: _copy(kept)


class _Average:
    def __init__(self, teacher: Teacher, method: Method) -> None:
        self._teacher = teacher
        weights = _pairs(dict(teacher.named_parameters()), dict(method.named_parameters()))
        buffers = _pairs(dict(teacher.named_buffers()), dict(method.named_buffers()))
        _copy(weights + buffers)
        self.weights = [pair for pair in weights if pair[1].requires_grad]
        # The teacher's BatchNorm follows the teacher's passes.
        statistics = {buffer for norm in learning_norms(teacher) for buffer in norm.buffers()}
        self._buffers = [pair for pair in buffers if pair[0] not in statistics]

    def advance(self, progress: float) -> None:
        if self.weights:
            averages, trained = zip(*self.weights, strict=True)
            torch._foreach_lerp_(averages, trained, 1 - self._teacher.decay_at(progress))
        _copy(self._buffers)


def _pairs(
    of_teacher: dict[str, Tensor] | dict[str, nn.Parameter],
    of_method: dict[str, Tensor] | dict[str, nn.Parameter],
) -> Pairs:
    for name, tensor in of_teacher.items():
        if name not in of_method or of_method[name].shape != tensor.shape:
            raise InputError(
                f"The teacher's {name} has no counterpart in the method. Make the Teacher after "
                "the last change to the modules that it copies."
            )
    return [(tensor, of_method[name]) for name, tensor in of_teacher.items()]


@torch.no_grad()
def _copy(pairs: Pairs) -> None:
    for destination, source in pairs:
        destination.copy_(source)

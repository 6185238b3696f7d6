"""A moving average of some of a method's networks, which the engine keeps up to date."""

import copy
from collections.abc import Callable

from torch import nn

from msda_dist.errors import InputError, unknown


class Teacher(nn.Module):
    """Frozen copies of `method`'s children `parts`, under the same names.

    After each step, a copy's weight becomes decay · itself + (1 − decay) · the method's. `decay`
    may be a function of the fraction of training done. The default `parts` are those that predict.
    """

    def __init__(
        self, method: nn.Module, *parts: str, decay: float | Callable[[float], float] = 0.99
    ) -> None:
        super().__init__()
        self.decay = decay
        self.decay_at(0)
        children = dict(method.named_children())
        for name in parts or method.inference_parts:  # type: ignore[union-attr]
            if name not in children:
                raise InputError("Teacher: " + unknown("child module", str(name), children))
            self.add_module(name, copy.deepcopy(children[name]).requires_grad_(False))

    def decay_at(self, progress: float) -> float:
        decay = self.decay(progress) if callable(self.decay) else self.decay
        if not 0 <= decay <= 1:
            raise InputError(f"A Teacher's decay must be from 0 to 1, and is {decay}.")
        return decay


def teachers(method: nn.Module) -> dict[str, Teacher]:
    return {name: each for name, each in method.named_modules() if isinstance(each, Teacher)}


def student_names(method: nn.Module) -> dict[str, str]:
    """For each weight and buffer of `method`'s teachers, the name of the one that it follows."""
    return {
        f"{prefix}.{name}": name
        for prefix, teacher in teachers(method).items()
        for name, _ in (*teacher.named_parameters(), *teacher.named_buffers())
    }

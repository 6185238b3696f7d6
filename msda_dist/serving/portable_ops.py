"""Other forms of the operations whose usual ONNX form OpenCV 4.10 cannot run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class PortableOperations(TorchFunctionMode):
    """A context in which torch calls the replacements below."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **kwargs or {})


def _adaptive_average(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """For a size that does not divide the map's, torch exports a GatherND."""
    sides = [output_size] * 2 if isinstance(output_size, int) else output_size
    if not any(side and input.shape[axis] % side for axis, side in enumerate(sides, -2)):
        return F.adaptive_avg_pool2d(input, output_size)  # type: ignore[arg-type]
    maps = input
    for axis, side in enumerate(sides, maps.dim() - 2):
        length = maps.shape[axis]
        count = side or length
        windows = [(n * length // count, -(-(n + 1) * length // count)) for n in range(count)]
        means = [maps.narrow(axis, a, b - a).mean(axis, keepdim=True) for a, b in windows]
        maps = torch.cat(means, axis)
    return maps


def _normalize(
    input: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """torch's version expands the norm to a shape that holds the batch size."""
    return torch.div(input, input.norm(p, dim, keepdim=True).clamp_min(eps), out=out)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    F.adaptive_avg_pool2d: _adaptive_average,
    F.normalize: _normalize,
}

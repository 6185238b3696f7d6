"""fp32 matrix products through oneDNN, for the CPUs on which torch's own are slow.

Torch sends them to MKL, which leaves AVX-512 unused on AMD's processors. There MKL runs at a third
of the rate of oneDNN, which already does the convolutions.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


@cache
def beats_mkl() -> bool:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return has_avx512 and is_amd and torch.backends.mkldnn.is_available()


def is_faster_for(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and beats_mkl()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, without gradient. A strided weight would get a kernel that is far slower."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight.contiguous(), bias, "none", [], "")


def fastest_linear_layers(images: Tensor) -> AbstractContextManager:
    """A context for a pass over `images`. A pass with gradient keeps torch's own layers."""
    helps = is_faster_for(images) and not torch.is_grad_enabled()
    return OneDnnLinear() if helps else nullcontext()


class OneDnnLinear(TorchFunctionMode):
    """A context in which linear layers use `linear`, if it takes their operands."""

    def __torch_function__(
        self, function: Callable, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        is_linear = function is F.linear and not named
        if is_linear and all(a.dtype == torch.float32 and a.dim() >= 2 for a in arguments[:2]):
            return linear(*arguments)
        return function(*arguments, **named or {})

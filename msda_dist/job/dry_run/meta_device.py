"""Running a network on the meta device, which computes only shapes, and adding up its work."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten

_OUTPUTS: dict[Any, Any] = {}
"""The outputs of each kind of call so far. Most meta kernels are slow Python, and layers repeat."""


@dataclass(frozen=True)
class Work:
    flops: float = 0
    """Of convolutions, matrix products and attention. A multiply-add is two."""
    traffic: float = 0
    """The bytes that all operations read and write."""
    launches: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.flops + other.flops, self.traffic + other.traffic, self.launches + other.launches
        )

    def __mul__(self, times: float) -> "Work":
        return Work(self.flops * times, self.traffic * times, self.launches * times)


class MetaTensor(Tensor):
    """A meta tensor that passes for a CPU's, since plain ones get no autocast or fused attention.

    Only a `Counter` can compute with it. torch's `FakeTensor` does the same, several times slower.
    """

    meta: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, meta: Tensor) -> "MetaTensor":
        layout = meta.shape, meta.stride(), meta.storage_offset()
        self = Tensor._make_wrapper_subclass(
            cls, *layout, dtype=meta.dtype, device=torch.device("cpu")
        )
        self.meta = meta
        return self

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        return Counter().__torch_dispatch__(function, types, args, kwargs)


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    return MetaTensor(torch.empty(shape, dtype=dtype, device="meta"))


def to_meta(network: nn.Module) -> None:
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, MetaTensor(_meta(buffer)))
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(MetaTensor(_meta(weight)), weight.requires_grad))


class Counter(TorchDispatchMode):
    """Adds up the `work` done within it, and the `peak` of the bytes that this work allocates."""

    def __init__(self) -> None:
        super().__init__()
        self.work, self.peak, self._held = Work(), 0, 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not types:  # Tensors that a loss makes from nothing, such as a range, stay real.
            return function(*args, **kwargs)
        meta_args = _each(_meta, args)
        meta_kwargs = {k: "meta" if k == "device" else _each(_meta, v) for k, v in kwargs.items()}
        if function.is_view:
            return _each(MetaTensor, function(*meta_args, **meta_kwargs))
        if torch.Tag.inplace_view in function.tags:
            function(*meta_args, **meta_kwargs)
            return return_and_correct_aliasing(function, args, kwargs, args[0])

        inputs = _tensors((*meta_args, *meta_kwargs.values()))
        call = function, repr(_each(_layout, (meta_args, *meta_kwargs.items())))
        if call in _OUTPUTS:
            result = _each(_allocate, _OUTPUTS[call])
        else:
            result = function(*meta_args, **meta_kwargs)
        outputs, given = _tensors([result]), {id(each.untyped_storage()) for each in inputs}
        new = [each for each in outputs if id(each.untyped_storage()) not in given]
        if len(new) == len(outputs) and call not in _OUTPUTS:
            _OUTPUTS[call] = _each(_allocate, result)
        for storage in (each.untyped_storage() for each in new):
            self._held += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self._held)
        if new or function._schema.is_mutable:
            flops = _flops(function.overloadpacket, meta_args, result)
            self.work += Work(flops, size_of((*inputs, *outputs)), 1)
        if function._schema.is_mutable and result is meta_args[0]:
            return args[0]
        return _each(MetaTensor, result)

    def _free(self, size: int) -> None:
        self._held -= size


def size_of(tensors: Iterable[Tensor]) -> int:
    return sum(each.nbytes for each in tensors)


def _flops(operation: Any, args: Any, result: Any) -> int:
    if operation is aten.convolution_backward:  # torch's formula forgets a convolution's groups.
        gradient, images, weight, *_, transposed, _, _, wanted = args
        values = (images if transposed else gradient).numel()
        return 2 * values * weight.shape[1:].numel() * sum(wanted[:2])
    # torch has no formula for these, which make 2 and 5 products of all queries with all keys.
    if operation is aten._scaled_dot_product_flash_attention_for_cpu:
        return 2 * 2 * args[0].numel() * args[1].shape[-2]
    if operation is aten._scaled_dot_product_flash_attention_for_cpu_backward:
        return 2 * 5 * args[1].numel() * args[2].shape[-2]
    return flop_registry[operation](*args, out_val=result) if operation in flop_registry else 0


def _each(change: Callable[[Tensor], Any], value: Any) -> Any:
    """Change the tensors in nested lists and tuples."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        changed = [_each(change, each) for each in value]
        return changed if isinstance(value, list) else tuple(changed)
    return value


def _tensors(values: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _each(found.append, values)
    return found


def _meta(tensor: Tensor) -> Tensor:
    return tensor.meta if isinstance(tensor, MetaTensor) else _allocate(tensor)


def _allocate(like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype

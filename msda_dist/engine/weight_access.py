"""Finding a loss that handles weights outside their modules, as a hand-made teacher does.

ZeRO updates its own copy of each trained weight, and so drops a change that a method makes. At
stage 3 a weight is also empty until its module runs or an attribute fetches it. Neither fails.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class WeightAccess(TorchDispatchMode):
    """Its hooks stay in `model`, so give it a copy."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.written: set[str] = set()
        self.read_outside: set[str] = set()
        self._weights = dict(model.named_parameters())
        self._names = {_address(weight): name for name, weight in self._weights.items()}
        self._fetched: set[int] = set()
        self._depth = 0
        for module in model.modules():
            module.register_forward_pre_hook(lambda *_: self._descend(1))
            module.register_forward_hook(lambda *_: self._descend(-1))
            module._parameters = _Attributes(module._parameters, self._note_fetch)

    def watch(self, work: Callable[[], Any]) -> None:
        with self:
            work()
        self.written |= {
            name for name, w in self._weights.items() if self._names.get(_address(w)) != name
        }

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        given |= kwargs or {}
        for argument in func._schema.arguments:
            tensors = filter(_has_storage, tree_leaves(given.get(argument.name)))
            for address in self._names.keys() & set(map(_address, tensors)):
                if argument.alias_info and argument.alias_info.is_write:
                    self.written.add(self._names[address])
                elif not self._depth and address not in self._fetched:
                    self.read_outside.add(self._names[address])
        return func(*args, **kwargs or {})

    def _descend(self, levels: int) -> None:
        self._depth += levels

    def _note_fetch(self, weight: Tensor) -> None:
        if not self._depth:
            self._fetched.add(_address(weight))


class _Attributes(dict[str, Any]):
    """A module's parameters. `module.weight` looks one up, and `module.parameters()` does not."""

    def __init__(self, parameters: dict[str, Any], note: Callable[[Tensor], None]) -> None:
        super().__init__(parameters)
        self._note = note

    def __getitem__(self, name: str) -> Any:
        if (weight := super().__getitem__(name)) is not None:
            self._note(weight)
        return weight


def _has_storage(value: Any) -> bool:
    """A sparse tensor has none, and nor has the wrapper around a collective's result."""
    return type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided


def _address(tensor: Tensor) -> int:
    """A number that a weight shares with its views and its `data`."""
    return tensor.untyped_storage().data_ptr()

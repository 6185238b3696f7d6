"""Compiling a network in parts, so that equal parts share one compilation."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from torch import nn

from msda_dist.models.blocks import blocks_of
from msda_dist.models.norm import GhostNorm

T = TypeVar("T")
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]


def repeats_its_blocks(net: nn.Module) -> bool:
    """Whether there are at least twice as many blocks as kinds of block."""
    kinds = list(map(repr, blocks_of(net)))
    return len(kinds) >= 2 * len(set(kinds)) > 0


def compile_blocks(net: nn.Module, compiler: Compiler) -> None:
    """Compile each block, and any ghost groups outside them, such as the stem's."""
    blocks = blocks_of(net)
    inside = {layer for block in blocks for layer in block.modules()}
    outside = [norm for norm in ghost_norms(net) if norm not in inside]
    compile_modules([*blocks, *outside], compiler)


def ghost_norms(module: nn.Module) -> list[nn.Module]:
    """The norms with several groups, each of which takes its own kernels unless it is compiled."""
    norms = (layer for layer in module.modules() if isinstance(layer, GhostNorm))
    return [norm for norm in norms if norm.groups and norm.groups > 1]


def compile_modules(modules: Iterable[nn.Module], compiler: Compiler) -> None:
    """A module's weights are inputs of its graph, so modules of one kind run the same code."""
    by_kind: dict[str, Callable[..., Any]] = {}
    for module in modules:
        if (kind := repr(module)) not in by_kind:
            by_kind[kind] = compiler(with_separate_code(type(module).forward))
        module.forward = partial(_compiled_in_training, module, by_kind[kind])


def _compiled_in_training(
    module: nn.Module, compiled: Callable[..., Any], *arguments: Any, **named: Any
) -> Any:
    """Evaluation has other shapes and another precision, and is too short to repay compiling."""
    return (compiled if module.training else type(module).forward)(module, *arguments, **named)


def with_separate_code(function: Callable[..., T]) -> Callable[..., T]:
    """Dynamo limits the compilations of each code object, so no two functions may share one."""

    def call(*arguments: Any, **named: Any) -> T:
        return function(*arguments, **named)

    call.__code__ = call.__code__.replace()
    return call

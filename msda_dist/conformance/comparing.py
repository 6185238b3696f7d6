"""What a failed check says: the rule, and the first tensor that differs."""

import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]
Check = Callable[..., None]


class Record(NamedTuple):
    """What one of two runs left."""

    how: str
    """How it ran, such as "on two ranks"."""
    state: Tensors
    history: Tensors = MappingProxyType({})
    """Numbers from each step, in the order in which they were computed."""


def rule(text: str) -> Callable[[Check], Check]:
    """Put `text` at the head of any failure of a check."""

    def decorate(check: Check) -> Check:
        @functools.wraps(check)
        def checked(*arguments: Any, **named: Any) -> None:
            __tracebackhide__ = True
            try:
                check(*arguments, **named)
            except AssertionError as error:
                raise AssertionError(f"Broken rule: {text}\n{error}") from None
            except Exception as error:  # Its traceback leads to the line in the user's method.
                cause = f"{type(error).__name__}: {error}"
                raise AssertionError(f"Broken rule: {text}\n{cause}") from error

        return checked

    return decorate


def assert_same(one: Record, other: Record, rtol: float = 0, atol: float = 0) -> None:
    """The states decide. Soon every weight differs, so the histories show where that began."""
    __tracebackhide__ = True
    if not (in_state := _differing(one.state, other.state, rtol, atol)):
        return
    count, total = len(in_state), len({*one.state, *other.state})
    last = _describe(in_state[0], one.how, one.state, other.how, other.state)
    if not (in_history := _differing(one.history, other.history, rtol, atol)):
        raise AssertionError(f"The first tensor that differs, of {count} in {total}, is {last}")
    first = _describe(in_history[0], one.how, one.history, other.how, other.history)
    raise AssertionError(
        f"The first tensor that differs is {first}\n"
        f"In the end {count} of {total} differ, beginning with {last}"
    )


def _differing(one: Tensors, other: Tensors, rtol: float, atol: float) -> list[str]:
    def is_close(name: str) -> bool:
        try:
            torch.testing.assert_close(one[name], other[name], rtol=rtol, atol=atol)
        except (AssertionError, KeyError):
            return False
        return True

    return [name for name in {**one, **other} if not is_close(name)]


def _describe(name: str, how: str, tensors: Tensors, other_how: str, others: Tensors) -> str:
    if name not in tensors or name not in others:
        return f"{name}: it is missing {other_how if name in tensors else how}."
    one, other = tensors[name], others[name]
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        kind, other_kind = (f"{each.dtype} {list(each.shape)}" for each in (one, other))
        return f"{name}: {kind} {how}, and {other_kind} {other_how}."
    gaps = (one.double() - other.double()).abs()
    place = tuple(map(int, torch.unravel_index(gaps.argmax(), gaps.shape))) if one.dim() else ()
    return (
        f"{name}{list(place) or ''}: {one[place].item():.9g} {how}, and "
        f"{other[place].item():.9g} {other_how}."
    )

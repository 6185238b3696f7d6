"""How a file's values become 8-bit RGB. Shards record the rule, and a model carries it."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from msda_dist.errors import InputError

_FULL_SCALES = 255, 1023, 4095, 16383, 65535
_LEAST_FILLED = 0.25

Kind = Literal["integer", "float"]


class Levels(NamedTuple):
    """The values that become black and white, or the least and the greatest in some images."""

    kind: Kind
    black: float
    white: float

    def holds(self, other: "Levels") -> bool:
        return self.kind == other.kind and self.black <= other.black <= other.white <= self.white

    def __str__(self) -> str:
        return f"{self.kind} values from {self.black:g} (black) to {self.white:g} (white)"


class PixelRule(BaseModel, frozen=True):
    """Where this is None, what is stored is older than it, and has the first release's rule."""

    fixed: tuple[float, float] | None = None
    """The user's own black and white, for every image of more than 8 bits."""
    found: tuple[Levels, ...] = ()
    """The levels that were found for each domain."""
    drop_alpha: bool = False

    def levels_for(self, extremes: Levels) -> Levels:
        """The narrowest found levels that hold the values, or else the usual ones that do."""
        if self.fixed:
            return Levels(extremes.kind, *self.fixed)
        holding = [each for each in self.found if each.holds(extremes)]
        return min(holding, key=lambda each: each.white - each.black, default=_usual(extremes))

    def fitted(self, images: Iterable[Levels | None]) -> Self:
        """The rule that gives all these images the same levels, so that they stay comparable."""
        widest: dict[Kind, Levels] = {}
        for each in filter(None, images):
            kind, low, high = widest.get(each.kind, each)
            widest[kind] = Levels(kind, min(low, each.black), max(high, each.white))
        found = tuple(self.levels_for(widest[kind]) for kind in sorted(widest))
        return self.model_copy(update={"found": found})


def for_a_model(target: PixelRule | None, sources: Iterable[PixelRule | None]) -> PixelRule | None:
    """The target's rule, with the levels of every domain that the model has seen."""
    if target is None:
        return None
    rules = [target, *filter(None, sources)]
    first = next((rule for rule in rules if rule.found), target)
    found = dict.fromkeys(each for rule in rules if not rule.fixed for each in rule.found)
    fixed = target.fixed or first.fixed
    return PixelRule(fixed=fixed, found=tuple(found), drop_alpha=target.drop_alpha)


def checked_levels(levels: Iterable[float | str] | None) -> tuple[float, float] | None:
    if levels is None:
        return None
    try:
        black, white = map(float, levels)
        if -math.inf < black < white < math.inf:
            return black, white
    except ValueError:
        pass
    raise InputError("--levels takes the values of black and of white, such as 0,4095.")


def _usual(extremes: Levels) -> Levels:
    """A full scale that the values fill a quarter of, if there is one. Otherwise their own."""
    kind, low, high = extremes
    for white in (1, *_FULL_SCALES) if kind == "float" else _FULL_SCALES:
        if low >= 0 and _LEAST_FILLED * white <= high <= white:
            return Levels(kind, 0, white)
    return Levels(kind, min(low, 0), high if high > min(low, 0) else 1)

"""How a file's values become 8-bit RGB. Shards record the rule, and a model carries it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from msda_dist.errors import InputError

Kind = Literal["integer", "float"]

_WHOLE_SCALES = [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
_FULL_SCALES = {"integer": _WHOLE_SCALES, "float": [(0, 1), (-1, 1), *_WHOLE_SCALES]}
_MIN_FILLED = 0.25
_OVERSHOOT = 0.01
_OUTLYING_IMAGES, _MIN_IMAGES = 0.02, 8


class Levels(NamedTuple):
    """The values that become black and white, or the range that an image's values lie in."""

    kind: Kind
    black: float
    white: float

    @property
    def span(self) -> float:
        return self.white - self.black

    def holds(self, values: "Levels", overshoot: float = _OVERSHOOT) -> bool:
        """The values may pass each end by `overshoot`, a share of the span."""
        margin = overshoot * self.span
        return self.black - margin <= values.black and values.white <= self.white + margin

    def __str__(self) -> str:
        return f"{self.kind} values from {self.black:g} (black) to {self.white:g} (white)"


class PixelRule(BaseModel, frozen=True):
    """How images of more than 8 bits, colour profiles and a fourth band are converted."""

    fixed: tuple[float, float] | None = None
    """The black and white that the user gave, for every image of more than 8 bits."""
    found: tuple[Levels, ...] = ()
    """The levels that were fitted to the images, for each kind of value."""
    other_sites: tuple[Levels, ...] = ()
    """In a model of several targets, the levels of those that differ from the first."""
    drop_alpha: bool = False
    top_byte: bool = Field(default=False, exclude=True)
    """Keep the top 8 of 16 bits in place of any levels, and ignore colour profiles."""

    def to_json(self) -> dict[str, Any] | None:
        """The `top_byte` rule has no parameters, and is stored as null or left out."""
        return None if self.top_byte else self.model_dump()

    def known(self, kind: Kind) -> list[Levels]:
        """The levels for this kind of value. Only a model of several targets has more than one."""
        if self.fixed:
            return [Levels(kind, *self.fixed)]
        first = [each for each in self.found if each.kind == kind][:1]
        return first + [each for each in self.other_sites if each.kind == kind]

    def levels_for(self, values: Levels) -> Levels:
        """Return the narrowest known levels that hold an image's `values`, or else usual ones."""
        choices = sorted(self.known(values.kind), key=lambda each: each.span) or [
            _usual_levels(values)
        ]
        return next((each for each in choices if each.holds(values)), choices[-1])

    def fitted(self, images: Iterable[Levels | None]) -> Self:
        """The rule that gives a domain's images the same levels. A few outliers do not count."""
        by_kind: dict[Kind, list[Levels]] = defaultdict(list)
        for values in filter(None, images):
            by_kind[values.kind].append(values)
        found = []
        for kind, ranges in sorted(by_kind.items()):
            count = len(ranges)
            outliers = math.ceil(_OUTLYING_IMAGES * count) if count >= _MIN_IMAGES else 0
            low = sorted(each.black for each in ranges)[outliers]
            high = sorted(each.white for each in ranges)[-1 - outliers]
            found.append(self.levels_for(Levels(kind, low, high)))
        return self.model_copy(update={"found": tuple(found)})


def model_pixel_rule(
    targets: Sequence[PixelRule], sources: Iterable[PixelRule | None]
) -> PixelRule:
    """Return the first target's rule, with other domains' levels for kinds that it lacks.

    A source that is no stored domain, such as the target's labelled images, has None.
    """
    target = targets[0]
    if target.top_byte:
        return target
    rules = [*targets, *filter(None, sources)]
    found: dict[Kind, Levels] = {}
    for levels in (each for rule in rules for each in rule.found):
        found.setdefault(levels.kind, levels)
    target_levels = dict.fromkeys(each for rule in targets for each in rule.found)
    others = tuple(each for each in target_levels if each != found[each.kind])
    first_with_levels = next((rule for rule in rules if rule.found), target)
    return PixelRule(
        fixed=None if others else target.fixed or first_with_levels.fixed,
        found=tuple(found.values()),
        other_sites=others,
        drop_alpha=target.drop_alpha,
    )


def with_options(
    rule: PixelRule, levels: Iterable[float | str] | None, drop_alpha: bool
) -> PixelRule:
    """Return a model's rule under `--levels` and `--drop-alpha`, which both end `top_byte`."""
    if fixed := checked_levels(levels):
        rule = rule.model_copy(update={"fixed": fixed, "top_byte": False})
    if drop_alpha:
        rule = rule.model_copy(update={"drop_alpha": True, "top_byte": False})
    return rule


def checked_levels(levels: Iterable[float | str] | None) -> tuple[float, float] | None:
    if levels is None:
        return None
    try:
        black, white = map(float, levels)
        if -math.inf < black < white < math.inf:
            return black, white
    except (TypeError, ValueError):
        pass
    raise InputError("--levels takes the values of black and of white, such as 0,4095.")


def _usual_levels(values: Levels) -> Levels:
    """Return a full scale of which the values fill a quarter, or else their range."""
    kind, low, high = values
    for black, white in _FULL_SCALES[kind]:
        is_filled = high >= _MIN_FILLED * white and min(low, 0) <= _MIN_FILLED * black
        if is_filled and (scale := Levels(kind, black, white)).holds(values):
            return scale
    return Levels(kind, min(low, 0), high if high > min(low, 0) else 1)

"""What may be amiss with an image that could be read, and the warnings about it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from enum import StrEnum


class Oddity(StrEnum):
    PAGES = "pages"
    CLIPPED = "clipped"
    NO_LEVELS = "no_levels"
    TRANSLUCENT = "translucent"
    FLAT = "flat"


_WARNINGS = {
    Oddity.PAGES: "have several pages or frames. Only the first is read, and the other pages are "
    "left out. If they are channels, save them as the bands of one page; if they are images, as "
    "a file each.",
    Oddity.CLIPPED: "have values far outside the levels, which become black or white. If they have "
    "another bit depth, give --levels BLACK,WHITE.",
    Oddity.NO_LEVELS: "have more than 8 bits, of a kind that the model never saw. Each is scaled "
    "by its own values, which brightens a dark one. Give --levels BLACK,WHITE.",
    Oddity.TRANSLUCENT: "are partly transparent nearly everywhere, and were put on white. If their "
    "fourth band is no transparency but, say, infrared, give --drop-alpha.",
    Oddity.FLAT: "are nearly flat: black, white or of one colour. Look at them. If they have more "
    "than 8 bits, give --levels BLACK,WHITE.",
}
# Any set has a few of these, so they are worth a warning only from this share of its images.
_MIN_SHARES = {Oddity.TRANSLUCENT: 0.2, Oddity.FLAT: 0.2}


class OddityCounts:
    def __init__(self) -> None:
        self._images = 0
        self._counts = Counter[Oddity]()
        self._examples: dict[Oddity, str] = {}

    def add(self, image: object, oddities: Iterable[Oddity]) -> None:
        """Count an image that was read, whether it has oddities or not."""
        self._images += 1
        for oddity in oddities:
            self._counts[oddity] += 1
            self._examples.setdefault(oddity, str(image))

    def warnings(self, where: str, kinds: Iterable[Oddity] = tuple(Oddity)) -> Iterator[str]:
        for kind in kinds:
            if (count := self._counts[kind]) >= max(1, _MIN_SHARES.get(kind, 0) * self._images):
                yield (
                    f"{count:,} of the {self._images:,} images of {where} {_WARNINGS[kind]} "
                    f"One is {self._examples[kind]}."
                )

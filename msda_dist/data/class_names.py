"""Finding the class that a cell of a user's table names."""

from collections import defaultdict
from collections.abc import Sequence

from msda_dist.data.names import loose_key, name_key
from msda_dist.errors import InputError, unknown

CANNOT_TELL = "cannot tell"
"""The label of an image that the user has looked at, and could not name."""


class ClassNames:
    """Finds the class that a cell names."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact: dict[str, int] = {}
        self._loose: dict[str, list[int]] = defaultdict(list)
        self._without_zeros: dict[str, list[int]] = defaultdict(list)
        for label, name in enumerate(names):
            self._exact.setdefault(name_key(name), label)
            self._loose[loose_key(name)].append(label)
            self._without_zeros[_without_zeros(name)].append(label)

    def has(self, written: str) -> bool:
        return name_key(written) in self._exact

    def find(self, written: str) -> int | None:
        """Match ever more loosely until one class fits. A spreadsheet takes the zeros off 007."""
        if self.has(written):
            return self._exact[name_key(written)]
        for index, key in (self._loose, loose_key), (self._without_zeros, _without_zeros):
            matches = index.get(key(written), [])
            if key(written) and len(matches) == 1:
                return matches[0]
        return None

    def label_of(self, written: str, where: str) -> int:
        if (label := self.find(written)) is None:
            raise InputError(f"{where}: {unknown('class', written, self.names)}")
        return label


def _without_zeros(name: str) -> str:
    return loose_key(name).lstrip("0") or name

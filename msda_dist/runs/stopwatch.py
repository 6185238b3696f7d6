"""Where a run's time goes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


class Stopwatch:
    """Charges every second to exactly one named part, so the parts add up to the total."""

    def __init__(
        self,
        part: str = "start_up",
        since: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._part, self._clock = part, clock
        self._since = clock() if since is None else since
        self._seconds: dict[str, float] = {}

    def switch(self, part: str) -> None:
        """Charge `part` from now on."""
        now = self._clock()
        self.add({self._part: now - self._since})
        self._part, self._since = part, now

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Charge `part` for a while, and then the part that it interrupted."""
        interrupted = self._part
        self.switch(part)
        try:
            yield
        finally:
            self.switch(interrupted)

    def add(self, seconds: Mapping[str, float]) -> None:
        for part, spent in seconds.items():
            self._seconds[part] = self._seconds.get(part, 0) + spent

    def read(self) -> dict[str, float]:
        """The seconds of each part so far."""
        self.switch(self._part)
        return dict(self._seconds)

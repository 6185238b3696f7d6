"""Libraries that only some formats need. A host may lack them until it meets such a file."""

from collections.abc import Iterator
from contextlib import contextmanager

from msda_dist.errors import InputError


class MissingLibrary(InputError):
    """The file may be sound, so a build must not skip it as it skips a damaged one."""


@contextmanager
def needed_for(what: str, requirement: str) -> Iterator[None]:
    """Wrap the import of a library that `what` needs. `requirement` is what pip takes."""
    try:
        yield
    except ImportError:
        raise MissingLibrary(
            f"{what} needs a library that is not installed. Run `pip install '{requirement}'`."
        ) from None

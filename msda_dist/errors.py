"""The failures that users see as a message and an exit status, never as a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

_PATH_FAULTS = {
    *(errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.ELOOP),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ),
    *(errno.ESPIPE, errno.ENXIO, errno.EXDEV, errno.ENOTSUP),
}
_BUSY_STATUSES = 408, 425, 429
# Matched by class name, because every HTTP client defines these anew.
_NETWORK_FAULTS = {
    *("ConnectionError", "TimeoutError", "URLError", "gaierror", "IncompleteRead"),
    *("Timeout", "TransportError", "ChunkedEncodingError", "LocalEntryNotFoundError"),
}


class Failure(Exception):
    """A failure whose message names the cause and the fix."""

    exit_status = 1
    ranks: tuple[int, ...] = ()
    """Where all ranks raise it, those that met it. It is empty where one rank fails alone."""


class BadTraining(Failure):
    """Training has diverged or collapsed. All ranks raise it at the same step."""

    def __init__(
        self, reason: str, step: int = 0, since: int | None = None, stop_on: str | None = None
    ) -> None:
        """The trouble began at step `since`. `stop_on` is the guard that ends the run, if any."""
        super().__init__(reason)
        self.step, self.since, self.stop_on = step, since or step, stop_on
        self.kind = "collapsed" if stop_on == "collapse" else "diverged"


class InputError(Failure):
    """A fault in what the user gave us. The same command would fail again."""

    exit_status = 2


class UnknownName(InputError):
    """An option's value is not one of its choices. A caller may report it under another option."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.problem = problem

    def __str__(self) -> str:
        return ": ".join(self.args)


class UnfitRanks(InputError):
    """A run cannot continue on this number of ranks with the settings that it began with."""


class RunStopped(Failure):
    """A run that ended early. The same command continues it from its last checkpoint."""

    exit_status = 3


class Paused(RunStopped):
    """The run has reached the step at which its caller wanted it to wait."""


class Outage(RunStopped):
    """A store, hub or disk that fails for now. Nothing is wrong with the command."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """The choice most like `word`, whatever its letter case."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def unknown(what: str, word: str, choices: Iterable[str]) -> str:
    """The message for a name that is not one of `choices`."""
    choices = list(choices)
    message = f"Unknown {what} '{word}'."
    if choices:
        message += f" Did you mean '{nearest(word, choices)}'?"
    if 1 < len(choices) <= 20:
        message += f" The choices are: {', '.join(choices)}."
    return message


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def named_error(error: BaseException) -> str:
    """An unexpected error in one line, as the end of its traceback has it."""
    return f"{type(error).__name__}: {first_line(error)}"


def as_failure(error: Failure | OSError) -> Failure:
    """Turn an error of the operating system into a `Failure` that names the fix."""
    if isinstance(error, Failure):
        return error
    where = f" {error.filename}" if error.filename else ""
    if is_full_disk(error):
        return Outage(
            f"No space is left to write{where or ' a file'}: the disk is full or over its quota. "
            "Free some, and run the same command again."
        )
    cause = f"Cannot use{where}: {error.strerror}" if where else first_line(error)
    if is_transient(error):
        return Outage(f"{cause}. Check the disk and the network, and run the same command again.")
    return InputError(f"{cause}. Check the path and its permissions.")


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_transient(error: BaseException) -> bool:
    """Whether a later try may work: the network, a server or a disk failed, and not the request."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    kinds = {kind.__name__ for cause in chain for kind in type(cause).__mro__}
    if "OfflineModeIsEnabled" in kinds:
        return False
    for cause in chain:
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", None) or getattr(cause, "code", None)
        if isinstance(status, int) and status >= 400:
            return status >= 500 or status in _BUSY_STATUSES
    numbers = {cause.errno for cause in chain if isinstance(cause, OSError) and cause.errno}
    return bool(kinds & _NETWORK_FAULTS or numbers - _PATH_FAULTS)

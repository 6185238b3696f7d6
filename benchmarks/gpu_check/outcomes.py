"""How a check, a part or the whole command can end."""

PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"
NOT_RUN, UNFINISHED = "not run", "unfinished"
OUT_OF_TIME, INTERRUPTED = "out of time", "interrupted"

_WORST_FIRST = FAILED, INTERRUPTED, OUT_OF_TIME, UNFINISHED, NOT_RUN, SKIPPED, PASSED


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise Failed(reason)


def worst(outcomes):
    return min(outcomes, key=_WORST_FIRST.index)

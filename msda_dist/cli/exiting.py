"""Ending a command: one message for a failure, however many ranks share it, and its exit status."""

import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from msda_dist.errors import Failure, as_failure

_INTERRUPTED = 130


def exit_status(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # The reader of our output, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Failure, OSError) as error:
        failure = as_failure(error)
        if _is_first_to_say(str(failure)):
            print(f"msda: {failure}", file=sys.stderr, flush=True)
        return failure.exit_status


def _is_first_to_say(message: str) -> bool:
    """torchrun ends all ranks once one exits, so whichever is first must speak, not rank 0."""
    if not (error_file := os.environ.get("TORCHELASTIC_ERROR_FILE")):
        return True
    name = hashlib.sha256(message.encode(errors="replace")).hexdigest()[:16]
    try:
        (Path(error_file).parent.parent / f"said-{name}").touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    return True

"""torch's launcher, ending with its ranks' exit status and one message."""

import argparse
import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msda_dist.errors import Failure, InputError, Outage, RunStopped, as_failure, first_line
from msda_dist.job import failure_reports
from msda_dist.job.failure_reports import Report

_STOPPED = "Stopped on request. Run the same command again to continue."
_SHUTDOWN_SECONDS, _CHECKING_SECONDS = 90, 20
_LOG_LEVEL = "TORCH_CPP_LOG_LEVEL"
_TERMINATION_LOG = Path("/dev/termination-log")
_TORCHRUNS_OWN = "module", "no_python", "run_path", "training_script", "training_script_args"


def launch(arguments: Sequence[str]) -> int:
    """Return the exit status. This is the last thing that its process does.

    When one node fails, a scheduler sends SIGTERM to the others, and Slurm reports the highest
    status. So that signal neither cuts the check of the config short, nor replaces a known status.
    """
    options = argparse.Namespace(termination_log=None, outage_status=RunStopped.exit_status)
    checked = threading.Event()

    def end(cause: Report) -> int:
        cause.show()
        if log := options.termination_log or (_TERMINATION_LOG.exists() and _TERMINATION_LOG):
            with suppress(OSError):
                log.write_text(cause.message, "utf-8", "backslashreplace")
        return options.outage_status if cause.is_outage else cause.status

    def stop(number: int) -> None:
        if number == signal.SIGTERM:
            checked.wait(_CHECKING_SECONDS)
        os._exit(end(Report.of(RunStopped(_STOPPED))))

    _until_ranks_start(stop)
    try:
        cause = _run(options, _parse(arguments, options), checked)
    except (Failure, OSError) as error:
        cause = Report.of(as_failure(error))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return end(cause) if cause else 0


def _until_ranks_start(stop: Callable[[int], Any]) -> None:
    """Have a signal call `stop`, until the launcher puts its own handlers in place.

    A container's first process ignores a signal that it does not handle, and no handler of Python's
    runs while torch waits for the other nodes.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)

    def handler(*_: Any) -> None:
        pass

    def watch() -> None:
        if signal.getsignal(number := os.read(reading, 1)[0]) is handler:
            stop(number)

    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, handler)
    threading.Thread(target=watch, daemon=True).start()


def _parse(arguments: Sequence[str], options: argparse.Namespace) -> list[str]:
    """Fill `options`, and return the recipe and the keys, which options may stand among."""
    is_quieted = _LOG_LEVEL not in os.environ
    os.environ.setdefault(_LOG_LEVEL, "FATAL")  # Or each lost connection prints a C++ stack.
    from torch.distributed.run import get_args_parser

    if is_quieted:
        del os.environ[_LOG_LEVEL]
    parser = get_args_parser()
    parser.prog, parser.usage = "msda launch", "%(prog)s [OPTIONS] [RECIPE] [key=value ...]"
    parser.description = "Train on several ranks. All but the last three options are torchrun's."
    for action in parser._actions:
        action.help = argparse.SUPPRESS if action.dest in _TORCHRUNS_OWN else action.help
    add = parser.add_argument
    add("--gpus", type=int, metavar="N", help="one rank on each of N GPUs; 0 uses the CPU")
    add("--outage-status", type=int, metavar="N", help="exit with N, not 3, if a store is down")
    add("--termination-log", type=Path, metavar="FILE", help=f"default: {_TERMINATION_LOG}")
    words, rest = [], [*arguments, ""]  # torchrun's parser needs a script, and stops at it.
    while rest:
        parser.parse_args(rest, options)
        words.append(options.training_script)
        rest = options.training_script_args
    if options.module or options.no_python or options.run_path:
        raise InputError("`msda launch` takes a recipe, not a script. Use torchrun for that.")
    return words[:-1]


def _run(options: argparse.Namespace, words: list[str], checked: threading.Event) -> Report | None:
    from torch.distributed import DistError
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.elastic.rendezvous import RendezvousError
    from torch.distributed.run import run

    from msda_dist.config.resolving import config_from_words
    from msda_dist.job.supervising import Supervisor

    _choose_devices(options)
    config = config_from_words(words)  # A misspelt key fails before the nodes are waited for.
    checked.set()
    options.module, options.training_script = True, "msda_dist.train"
    options.training_script_args = words
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(_SHUTDOWN_SECONDS))
    logging.disable()
    folder = Path(tempfile.mkdtemp(prefix="msda-"))
    os.environ[failure_reports.FOLDER_VARIABLE] = str(folder)
    supervisor = Supervisor(folder, config)
    try:
        with supervisor.watching():
            run(options)
    except (ChildFailedError, SignalException):
        return supervisor.cause() or Report.of(RunStopped(_STOPPED))
    except (DistError, RendezvousError) as error:
        raise _failed_meeting(first_line(error)) from None
    except (AssertionError, ValueError, RuntimeError) as error:
        raise InputError(f"{first_line(error).rstrip('.')}. Check the options.") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return None


def _choose_devices(options: argparse.Namespace) -> None:
    """CUDA's images show a pod that asked for no GPU all those of its node."""
    from msda_dist import devices

    if options.gpus == 0:
        devices.hide_gpus()
    elif options.gpus is not None:
        if options.gpus < 0:
            raise InputError("--gpus takes a number from 0 up.")
        if (seen := devices.gpu_count()) < options.gpus:
            raise Failure(
                f"--gpus is {options.gpus}, and torch can use {seen} here. `msda doctor` checks "
                "the driver. To train on the CPU, give --gpus=0."
            )
        options.nproc_per_node = str(options.gpus)


def _failed_meeting(cause: str) -> Failure:
    if "EADDRINUSE" in cause:
        return Outage("The rendezvous port is in use on this node. Give another --master-port.")
    return RunStopped(
        f"The nodes did not all meet ({cause}). Check --master-addr and that every node has "
        "started, or wait longer with --rdzv-conf timeout=SECONDS."
    )

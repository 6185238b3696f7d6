"""One rank of a trial. It lives only as long as the process that holds its standard input."""

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from msda_dist.errors import Failure, as_failure

SPEC_VARIABLE = "MSDA_TRIAL"
"""The variable that holds the config, which may have passwords, and the step at which to pause."""
SECONDS_TO_SAVE = 60
ERROR_PREFIX = "msda: "


def main() -> int:
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    from msda_dist.config import plugins
    from msda_dist.config.resolving import resolve
    from msda_dist.job import training
    from msda_dist.runs.method_source import SOURCE

    spec = json.loads(os.environ.pop(SPEC_VARIABLE))
    try:
        method_class = None
        if where := spec["import_spec"]:
            path = Path(spec["values"]["run.dir"], SOURCE)
            source = path.read_bytes()
            method_class = plugins.load(source, str(path), where["class"], where["package"])
        with suppress(training.Paused):
            # The values go in as a recipe, so that ghost groups are fitted as they were when
            # the study was checked.
            training.run(resolve(spec["values"], {}, method_class), spec["pause_at"])
    except (Failure, OSError) as error:
        print(f"{ERROR_PREFIX}{as_failure(error)}", file=sys.stderr, flush=True)
        return as_failure(error).exit_status
    return 0


def _stop_when_orphaned() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray's workers pass on blocked signals.
    sys.exit(main())

"""The servers of the cluster check."""

import subprocess
import time
from contextlib import contextmanager

from tests.cluster.places import LATEST


@contextmanager
def running(*command, name=None):
    with (LATEST / f"{name or command[0]}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def until(condition, what, seconds=180):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"No {what} in {seconds} s. The logs are in {LATEST}"
        time.sleep(0.5)
    return value


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

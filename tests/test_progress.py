"""Long waits say how much time is left, on a terminal and in a log."""

import io
import multiprocessing
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from msda_dist import progress
from msda_dist.progress import hiding_waits, part_done, track, waiting, watch


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(progress, "_slowness", {})
    return clock


@pytest.fixture
def next_line(monkeypatch, capsys):
    """A function that waits for the log's next line."""
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)

    def read():
        lines, deadline = [], time.monotonic() + 20
        capsys.readouterr()
        while len(lines) < 2 and time.monotonic() < deadline:  # The first may have been under way.
            time.sleep(0.01)
            lines += capsys.readouterr().err.splitlines()
        return lines[-1]

    return read


def test_the_time_left_follows_the_pace_and_runs_down_between_items(clock):
    with waiting("Reading", total=8) as wait:
        clock.now = 30
        assert str(wait) == "Reading: 0%, 30 s so far"
        wait.advance(2)
        assert str(wait) == "Reading: 25%, about 90 s left"
        clock.now = 40
        assert str(wait) == "Reading: 25%, about 80 s left"
        clock.now = 2440
        assert str(wait) == "Reading: 25%, about 2 h 2 min left"


def test_a_guess_is_corrected_by_the_last_wait_of_its_title(clock):
    with waiting("Fitting", seconds=10) as wait:
        assert str(wait) == "Fitting: about 10 s left"
        clock.now = 30
        assert str(wait) == "Fitting: 30 s so far, longer than expected"
    with waiting("Fitting", seconds=100) as wait, waiting("Other", seconds=7) as other:
        assert (str(wait), str(other)) == ("Fitting: about 5 min left", "Other: about 7 s left")


def test_a_log_gets_lines_while_the_work_is_blocked(clock, next_line):
    with waiting("Choosing\n\x1b[2J", seconds=60):
        for number in track(range(4), 4, "Fitting"):
            clock.now += 5
            if number == 1:
                line = next_line()
    assert line == "Choosing  [2J: about 50 s left; Fitting: 25%, about 10 s left"


def test_a_forked_worker_counts_parts_of_an_item(clock, next_line):
    for _ in track([1], 2, "Writing"):
        clock.now = 10
        worker = multiprocessing.get_context("fork").Process(target=part_done, args=(0.5,))
        worker.start()
        worker.join()
        assert next_line() == "Writing: 25%, about 30 s left"


def test_a_download_counts_bytes(clock, next_line):
    with watch(io.BytesIO(b"0123456789"), 10, "a.zip") as stream:
        clock.now, copy = 8, io.BytesIO()
        copy.write(stream.read(2))
        assert next_line() == "Downloading a.zip: 20%, about 32 s left"
        shutil.copyfileobj(stream, copy)
    assert copy.getvalue() == b"0123456789"


def test_hidden_waits_come_back(clock, next_line):
    with waiting("Trials", seconds=9):
        with hiding_waits(), waiting("Scoring", seconds=3):
            assert next_line() == "Scoring: about 3 s left"
        assert next_line() == "Trials: about 9 s left"


def test_short_waits_failures_and_other_ranks_leave_no_line_and_no_thread(capsys, monkeypatch):
    threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        for number in track([1, 0], 2, "Dividing"):
            _ = 1 / number
    assert set(threading.enumerate()) <= threads
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setenv("RANK", "1")
    with waiting("Exporting"):
        time.sleep(0.1)
    assert not capsys.readouterr().err


def test_a_terminal_gets_a_line_that_is_redrawn_and_a_pipe_keeps_the_output():
    program = (
        "from msda_dist.progress import waiting\n"
        "with waiting('[red]Exporting', seconds=60):\n    input()\n    print('result')"
    )
    ours, theirs = pty.openpty()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as child:
        os.close(theirs)
        shown = b""
        while shown.count(b"left") < 2:
            shown += os.read(ours, 4096)
        assert child.communicate(b"\n")[0] == b"result\n"
    os.close(ours)
    assert re.search(rb"\[red\]Exporting: about \d+ s left", shown) and b"\n" not in shown

"""How soon a small study gives its first result, and what a trial costs beyond its steps.

python -m benchmarks.trial_cost OUT [key=value …]

It runs the study `demo` in the new folder OUT. A trial holds its core from the end of the one
before it to its own end, so it needs more trials than cores.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

from msda_dist.cli.tables import print_table
from msda_dist.engine.hardware import cores

if __name__ == "__main__":
    out, *words = sys.argv[1:]
    Path(out).mkdir(parents=True)
    command = [sys.executable, "-m", "msda_dist", "tune", "demo", "--out", "study", *words]
    started = time.monotonic()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=out, env=environment) as study:
        ends = [time.monotonic() - started for line in study.stdout if b", seed " in line]
    whole = time.monotonic() - started
    paths = sorted(Path(out).glob("study/trials/*/result.json"), key=os.path.getmtime)
    seconds = [json.loads(path.read_bytes())["seconds"] for path in paths]
    # A trial starts when another ends. The sum is the same whichever trials are paired.
    held = [end - before for before, end in zip(ends, ends[cores() :], strict=False)]
    beyond = fmean(held) - fmean(each["steps"] for each in seconds[cores() :])
    rows = [
        ["Until the first result", f"{ends[0]:.0f}"],
        ["The whole study", f"{whole:.0f}"],
        ["What a trial holds its core for, beyond its steps", f"{beyond:.1f}"],
    ]
    print_table([["", "seconds"], *rows])

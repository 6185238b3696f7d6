"""python -m benchmarks.gpu_check [PART ...] [--out DIR] [--limit SECONDS] [--rehearse]"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu_check import agreement, features, gpu_tests, recipes, speed
from benchmarks.gpu_check.jobs import Host
from benchmarks.gpu_check.report import INTERRUPTED, PASSED, SKIPPED, run_part

PARTS = gpu_tests.PARTS | agreement.PARTS | recipes.PARTS | speed.PARTS | features.PARTS


def parse():
    parser = argparse.ArgumentParser("make gpu-check", usage=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default="gpu-check", help="gets a folder for each part")
    parser.add_argument("--limit", type=float, default=450, help="seconds for each part")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at a tiny size")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"Unknown part '{unknown[0]}'. The parts are: {', '.join(PARTS)}.")
    if not 0 < arguments.limit < 10**6:
        parser.error("--limit is a number of seconds above 0.")
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("torch sees no GPU. `msda doctor` checks the driver; --rehearse needs none.")
    return arguments


def main():
    arguments, outcomes = parse(), set()
    with tempfile.TemporaryDirectory(prefix="msda-gpu-check-") as scratch:
        for name in arguments.parts or PARTS:
            host = Host(arguments.out.absolute() / name, Path(scratch), arguments.rehearse)
            outcomes.add(run_part(PARTS[name], host, arguments.limit))
            if INTERRUPTED in outcomes:
                break
    return int(not outcomes <= {PASSED, SKIPPED})


if __name__ == "__main__":
    sys.exit(main())

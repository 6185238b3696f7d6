"""Seconds that Inductor takes to compile a CMSDA step, from an empty cache.

python -m benchmarks.compiling [BACKBONE:SCOPE ...]

These are the CPU seconds of a run of two steps and its C++ compiler, less those of an eager one.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from msda_dist.cli.tables import print_table

CASES = "resnet18:auto", "resnet18:blocks", "resnet101:auto"
WORDS = (
    *("demo", "data.image_size=96", "data.source_batch=16", "data.target_batch=8"),
    *("model.pretrained=false", "train.steps=2", "data.validation=0"),
    *("run.snapshots=0", "run.statistics=false", "tracking.enabled=false"),
)


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(*words):
    with tempfile.TemporaryDirectory() as scratch:
        # Torch keeps its precompiled headers in the temporary folder.
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/compiled", "TMPDIR": scratch}
        before = cpu_seconds_of_children()
        subprocess.run(
            [sys.executable, "-m", "msda_dist", "train", *WORDS, *words, "run.dir=run"],
            cwd=scratch,
            env=os.environ | caches,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        result = json.loads(Path(scratch, "run/result.json").read_text())
    return result["engine"]["compile_scope"], cpu_seconds_of_children() - before


if __name__ == "__main__":
    table = [["backbone", "`engine.compile_scope`", "CPU seconds"]]
    for case in sys.argv[1:] or CASES:
        backbone, asked = case.split(":")
        _, eager = measure(model := f"model.backbone={backbone}")
        scope, compiled = measure(model, "engine.compile=true", f"engine.compile_scope={asked}")
        table.append([backbone, f"`{scope}`", f"{compiled - eager:.0f}"])
    print_table(table)

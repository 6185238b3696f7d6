"""Seconds that Inductor takes to compile a CMSDA step, from an empty cache.

python -m benchmarks.compiling [BACKBONE:SCOPE ...]

The CPU seconds include the C++ compiler's.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = "resnet18:auto", "resnet18:blocks", "resnet101:auto"
WORDS = (
    *("demo", "data.image_size=96", "data.source_batch=16", "data.target_batch=8"),
    *("model.pretrained=false", "engine.compile=true", "train.steps=2", "data.validation=0"),
    *("run.snapshots=0", "run.statistics=false", "tracking.enabled=false"),
)


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(backbone, scope):
    with tempfile.TemporaryDirectory() as scratch:
        words = f"model.backbone={backbone}", f"engine.compile_scope={scope}", "run.dir=run"
        # Torch keeps its precompiled headers in the temporary folder.
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{scratch}/compiled", "TMPDIR": scratch}
        before = cpu_seconds_of_children()
        subprocess.run(
            [sys.executable, "-m", "msda_dist", "train", *WORDS, *words],
            cwd=scratch,
            env=os.environ | caches,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        result = json.loads(Path(scratch, "run/result.json").read_text())
    spent = cpu_seconds_of_children() - before
    return result["engine"]["compile_scope"], result["seconds"]["compiling"], spent


if __name__ == "__main__":
    print("| backbone | scope | the first step, s | the whole run, CPU s |\n" + "|---" * 4 + "|")
    for case in sys.argv[1:] or CASES:
        backbone, scope = case.split(":")
        scope, seconds, cpu_seconds = measure(backbone, scope)
        print(f"| {backbone} | `{scope}` | {seconds:.0f} | {cpu_seconds:.0f} |", flush=True)

"""What `msda adapt --max-ms` loses, at five times the speed of DINOv2-small.

python -m benchmarks.students SHARDS ... --runs DIR [--records DIR] [--target NAME]

It goes on from a copy of the folder that `benchmarks.sites` left in the same DIR, if there is one.
"""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

from sklearn.metrics import balanced_accuracy_score

from benchmarks.sites import record_each_target
from msda_dist.adapt.machine import milliseconds_per_image
from msda_dist.config.recipe_files import read_recipe
from msda_dist.models.network import Architecture, Network

TIMES_AS_FAST = 5


def dinov2_milliseconds():
    backbone = read_recipe("pacs-dinov2")["model"]["backbone"]
    architecture = Architecture(backbone=backbone, classes=2, height_width=(224, 224))
    return milliseconds_per_image(Network(architecture).eval())


def balanced_accuracy_of(words, out):
    """Runs `msda adapt`. An image's true class is the name of its folder."""
    subprocess.run([sys.executable, "-m", "msda_dist", *words, "--out", str(out)], check=True)
    with (out / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    truth = [Path(row["path"]).parent.name for row in rows]
    return balanced_accuracy_score(truth, [row["class"] for row in rows])


def distilled(data, folder, target):
    out, words = folder / "students" / target, ["adapt", str(data.root), "--target", target]
    shutil.rmtree(out, ignore_errors=True)  # A folder remembers its limit.
    if (folder / target).exists():
        shutil.copytree(folder / target, out)
    teacher, dinov2_ms = balanced_accuracy_of(words, out), dinov2_milliseconds()
    limit = f"{dinov2_ms / TIMES_AS_FAST:.2f}"
    student = balanced_accuracy_of([*words, "--max-ms", limit], out)
    verdict = json.loads((out / "verdict.json").read_text())
    return {
        "command": f"msda adapt SHARDS --target {target} --out OUT --max-ms {limit}",
        "result": {"teacher": teacher, "student": student, "dinov2_ms": dinov2_ms},
        "verdict": {key: verdict[key] for key in ("status", "training", "distilled")},
    }


if __name__ == "__main__":
    record_each_target({"students": distilled}, __doc__)

"""What `msda adapt --max-ms` loses, at five times the speed of DINOv2-small.

python -m benchmarks.students SHARDS ... --runs DIR [--records DIR] [--target NAME]

It goes on from a copy of the folder that `benchmarks.sites` left in the same DIR, if there is one.
"""

import shutil
from pathlib import Path

from sklearn.metrics import balanced_accuracy_score

from benchmarks.sites import record_each_target, run_adapt
from msda_dist.adapt.machine import milliseconds_per_image
from msda_dist.config.recipe_files import read_recipe
from msda_dist.models.network import Architecture, Network

TIMES_AS_FAST = 5


def dinov2_milliseconds():
    backbone = read_recipe("pacs-dinov2")["model"]["backbone"]
    architecture = Architecture(backbone=backbone, classes=2, height_width=(224, 224))
    return milliseconds_per_image(Network(architecture).eval())


def balanced_accuracy_of(rows):
    """An image's true class is the name of its folder."""
    truth = [Path(row["path"]).parent.name for row in rows]
    return balanced_accuracy_score(truth, [row["class"] for row in rows])


def distilled(data, folder, target):
    out = folder / "students" / target
    shutil.rmtree(out, ignore_errors=True)  # A folder remembers its limit.
    if (folder / target).exists():
        shutil.copytree(folder / target, out)
    _, rows = run_adapt(data, target, out)
    teacher, dinov2_ms = balanced_accuracy_of(rows), dinov2_milliseconds()
    limit = f"{dinov2_ms / TIMES_AS_FAST:.2f}"
    verdict, rows = run_adapt(data, target, out, "--max-ms", limit)
    student = balanced_accuracy_of(rows)
    return {
        "command": f"msda adapt SHARDS --target {target} --out OUT --max-ms {limit}",
        "result": {"teacher": teacher, "student": student, "dinov2_ms": dinov2_ms},
        "verdict": {key: verdict[key] for key in ("status", "training", "distilled")},
    }


if __name__ == "__main__":
    record_each_target({"students": distilled}, __doc__)

"""Whether CMSS selects: beside source-only and DANN at several λ, where choosing should matter.

python -m benchmarks.source_selection IMAGES UNRELATED SCRATCH RECIPE data.target=NAME [key=value …]

IMAGES is a folder of domain/class/file, and UNRELATED one of other things. The cases are the data
as it is, a target with a third of the classes, and a further source of unrelated images with random
labels. Useless images are those of the missing classes, or of that source.
"""

import random
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import numpy as np

from msda_dist.api import build_shards
from msda_dist.config.resolving import config_from_words
from msda_dist.job import training
from msda_dist.runs.reader import RunReader

CASES, UNRELATED = ("plain", "lacks classes", "unrelated source"), "unrelated"
SEEDS, STRENGTHS = (0, 1, 2), (0.03, 0.1, 0.3, 1)


def build(case, images, unrelated, target, scratch):
    files = {path.relative_to(images): path for path in sorted(images.glob("*/*/*"))}
    classes = sorted({place.parts[1] for place in files})
    if case == "lacks classes":
        kept = classes[::3]
        files = {p: f for p, f in files.items() if p.parts[0] != target or p.parts[1] in kept}
    if case == "unrelated source":
        draws, sources = random.Random(0), sum(place.parts[0] != target for place in files)
        others = sorted(path for path in unrelated.rglob("*") if path.is_file())
        for number, path in enumerate(draws.sample(others, min(len(others), sources // 2))):
            files[Path(UNRELATED, draws.choice(classes), f"{number}{path.suffix}")] = path
    if not (shards := scratch / "shards").exists():
        for place, path in files.items():
            (link := scratch / "images" / place).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        build_shards(scratch / "images", shards)
    return shards


def useless_weight(run):
    """The useless images' mean weight, where all have a mean of 1, averaged over the snapshots."""
    found = []
    for snapshot in run.snapshots(4):
        is_useless = ~np.isin(snapshot.source("labels"), snapshot.target("labels"))
        is_useless |= np.array(snapshot.domains)[snapshot.source("domains")] == UNRELATED
        weights = np.exp(snapshot.source("scores/manager"))
        found.append(weights[is_useless].mean() / weights.mean() if is_useless.any() else np.nan)
    return fmean(found)


def row(words, folder):
    runs = []
    for seed in SEEDS:
        fixed = f"train.seed={seed}", f"run.dir={folder / str(seed)}", "tracking.enabled=false"
        with redirect_stdout(sys.stderr):
            run = training.run(config_from_words([*words, *fixed, "run.snapshots=4"]))
        runs.append(RunReader(run.folder))
    accuracies = 100 * np.array([run.accuracy for run in runs])
    text = f"{accuracies.mean():.1f} ± {accuracies.std(ddof=1):.1f}"
    if runs[0].logged("weights/variance"):
        variances = np.mean([run.series("weights/variance")[1] for run in runs], 0)
        thirds = ", ".join(f"{part.mean():.2f}" for part in np.array_split(variances, 3))
        text += f"; variance by third {thirds}; useless {fmean(map(useless_weight, runs)):.2f}"
    return text


if __name__ == "__main__":
    (images, unrelated, scratch), words = map(Path, sys.argv[1:4]), sys.argv[4:]
    target = config_from_words([*words, "data.root=any"]).data.target
    rows = [["method.name=source_only"], ["method.name=cmss"]]
    rows += [["method.name=dann", f"method.adversarial_weight={each}"] for each in STRENGTHS]
    for case in CASES:
        shards = build(case, images, unrelated, target, scratch / case)
        for own in rows:
            text = row([*words, f"data.root={shards}", *own], scratch / case / " ".join(own))
            print(f"{case} | {' '.join(own)} | {text}", flush=True)

"""`msda adapt` against two plain baselines, with each domain of some labelled shards as the target.

python -m benchmarks.sites SHARDS[:IMAGES] ... --runs DIR [--records DIR] [--target NAME]
    [--only PART]

IMAGES keeps so many random images of each domain. A target that has a record is passed over, and
one that was stopped continues. Start it once for each core, with OMP_NUM_THREADS=1.
"""

import argparse
import csv
import json
import subprocess
import sys
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks import plain_baselines
from benchmarks.data_sets import data_set
from benchmarks.measure import FORMAT_VERSION, RECORDS, processor, this_commit, write_record
from msda_dist import api
from msda_dist.adapt.budget import default_minutes
from msda_dist.adapt.networks import SIGLIP
from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.loading.subsets import joined


def scores(probabilities, truth):
    predictions = probabilities.argmax(1)
    areas = [roc_auc_score(truth == n, probabilities[:, n]) for n in np.unique(truth)]
    return {
        "accuracy": float((predictions == truth).mean()),
        "balanced_accuracy": balanced_accuracy_score(truth, predictions),
        "auroc": float(np.mean(areas)),
    }


def run_adapt(data, target, out, *options):
    """The real command's verdict, and the rows of its predictions."""
    words = ["adapt", str(data.root), "--target", target, "--out", str(out), *options]
    subprocess.run([sys.executable, "-m", "msda_dist", *words], check=True)
    with (out / "predictions.csv").open() as file:
        return json.loads((out / "verdict.json").read_text()), list(csv.DictReader(file))


def adapted(data, folder, target):
    out, images = folder / target, data.domains[target]
    verdict, rows = run_adapt(data, target, out)
    model = api.load_model(out / "model")
    files = data.write_images(target, len(images), folder / "scored")
    order = [model.classes.index(name) for name in data.store.manifest.classes]
    probabilities, truth = model.probabilities(files)[:, order], data.labels(images)
    confidence = np.mean([float(row["confidence"]) for row in rows])
    record = {
        "command": f"msda adapt SHARDS --target {target} --out OUT",
        "result": scores(probabilities, truth) | {"mean_confidence": float(confidence)},
        "verdict": {key: verdict[key] for key in ("status", "candidate", "training")},
        "estimate": {key: verdict["estimate"][key] for key in ("accuracy", "low", "high")},
        "trials": {
            t["name"]: t["balanced_accuracy"]["value"] for t in verdict["rehearsal"]["trials"]
        },
    }
    if SIGLIP in record["trials"]:  # Its features are in the cache, and a script could use them.
        backbone = read_recipe("frozen-siglip")["model"]["backbone"]
        record["frozen_siglip"] = scores(regression(data, target, backbone), truth)
    return record


def sources_of(data, target):
    return [name for name in data.domains if name != target]


def regression(data, target, backbone=None):
    sources = sources_of(data, target)
    labels = data.labels(joined(data.domains[name] for name in sources))
    features = np.concatenate([data.features(name, backbone) for name in sources])
    return plain_baselines.logistic_regression(features, labels, data.features(target, backbone))


def baselines(data, folder, target):
    images, learnt = data.domains[target], joined(map(data.domains.get, sources_of(data, target)))
    labels, truth, frozen = data.labels(learnt), data.labels(images), regression(data, target)
    seconds = 60 * minutes_for(data)
    trained, passes = plain_baselines.fine_tuned(data.store, learnt, labels, images, seconds)
    return {
        "frozen": scores(frozen, truth),
        "fine_tuned": scores(trained, truth) | {"passes": passes},
    }


PARTS = {"sites": adapted, "site-baselines": baselines}
"""By the folder of their records. A change to `msda adapt` outdates only the first."""


def minutes_for(data):
    return default_minutes(sum(map(len, data.domains.values())))


def conditions(data):
    return {
        "format_version": FORMAT_VERSION,
        "commits": [this_commit()],
        "hardware": {"processor": processor()},
        "data": {name: len(subset) for name, subset in data.domains.items()},
        "minutes": minutes_for(data),
    }


def record_each_target(parts, usage):
    """A command line that measures `parts`, which are functions by the folder of their records."""
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    parser.add_argument("shards", nargs="+")
    parser.add_argument("--runs", type=Path, required=True, help="where the folders go")
    parser.add_argument("--records", type=Path, default=RECORDS)
    parser.add_argument("--target", action="append", help="only this domain; may be repeated")
    parser.add_argument("--only", choices=parts, help="only the records of this folder")
    given = parser.parse_args()
    for word in given.shards:
        data, folder = data_set(word, given.runs.resolve() / "sites")
        targets = [name for name in data.domains if name in (given.target or data.domains)]
        for part, target in product([given.only] if given.only else parts, targets):
            path = given.records / part / f"{folder.name}-{target}.json"
            with suppress(Timeout), FileLock(folder / f"{target}-{part}.lock", timeout=0):
                if not path.exists():
                    write_record(path, conditions(data) | parts[part](data, folder, target))


if __name__ == "__main__":
    record_each_target(PARTS, __doc__)

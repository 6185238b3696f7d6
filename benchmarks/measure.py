"""Work through a queue of runs, and leave a small record of each.

python -m benchmarks.measure QUEUE [RUN ...] --data SHARDS --runs DIR [--records DIR]

A queue is a file in `benchmarks/queues`, with the arguments of `msda train` for each of its runs.
A run that has a record is passed over, and one that was stopped continues. Start it once for each
core or GPU, from a clone that nobody edits, and give `--records` the checkout's folder.
"""

import argparse
import json
import platform
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

HERE = Path(__file__).parent
QUEUES, RECORDS = HERE / "queues", HERE / "records"
FORMAT_VERSION = 1
CURVE_POINTS = 20
CURVES = (
    *("step", "loss", "source_accuracy", "discriminator_accuracy"),
    *("weights/variance", "confident_share", "share_with_positive"),
)


def read_queue(name):
    """Each run's arguments, by its name."""
    queue = yaml.safe_load((QUEUES / f"{name}.yaml").read_text())
    return {run: shlex.split(f"{queue['common']} {words}") for run, words in queue["runs"].items()}


def command_of(words):
    return shlex.join(["msda", "train", *words, "data.root=SHARDS"])


def this_commit():
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=HERE, text=True).strip()

    if git("status", "--porcelain", "--", "../msda_dist"):
        sys.exit("The code has changes that are in no commit. Measure from a clean clone.")
    return git("rev-parse", "--short", "HEAD")


def processor(cpuinfo=Path("/proc/cpuinfo")):
    """A cloud gives one name to processors of very different speeds, so the model is added."""
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", cpuinfo.read_text(), re.M))
    if "cpu family" not in facts:
        return facts.get("model name", platform.machine())
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"


def accuracy_with_target_statistics(folder, shards):
    """What `train.final_statistics=target` would have made of the same run."""
    from safetensors.torch import load_file

    from msda_dist.config.resolving import config_from_words
    from msda_dist.engine.evaluation import evaluate
    from msda_dist.engine.model_state import ModelState
    from msda_dist.engine.outputs import OutputCache
    from msda_dist.engine.world import init_distributed
    from msda_dist.job.building import build_inference
    from msda_dist.job.preparation import prepare
    from msda_dist.stages.data import Data

    config = config_from_words([str(folder / "config.yaml"), f"data.root={shards}"])
    with init_distributed(config.engine) as world:
        prepared = prepare(config, world)
        method, splits, inference = (
            prepared.method,
            prepared.splits,
            build_inference(prepared, world),
        )
        method.load_state_dict(load_file(folder / "model.safetensors"), strict=False)
        model, data = (
            ModelState(OutputCache(method, inference, splits)),
            Data(splits, splits.target),
        )
        model = config.stages.build("target_norms").fit(model, data, world)
        return evaluate(model)["target"]["accuracy"]


def cluster_index(folder):
    """The Calinski-Harabasz index of the sources' features by class, if the run has a snapshot."""
    from msda_dist.reports.analyses import class_separation
    from msda_dist.runs import snapshots

    stored = snapshots.stored(folder / "snapshots")
    return class_separation(snapshots.read(stored[-1])) if stored else None


def record_of(folder, words, commits, shards):
    from benchmarks.class_shares import mean_of_sources, overlaps

    result = json.loads((folder / "result.json").read_text())
    lines = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    shown = lines[:: -max(1, len(lines) // CURVE_POINTS)][::-1]
    return {
        "format_version": FORMAT_VERSION,
        "command": command_of(words),
        "commits": commits,
        "hardware": {"processor": processor(), **result["provenance"]["hardware"]},
        "torch": result["provenance"]["versions"]["torch"],
        "data": result["provenance"]["data"],
        "result": {
            **{key: result[key] for key in ("method", "steps", "warnings")},
            **{key: result["target"][key] for key in ("domain", "accuracy", "mean_class_accuracy")},
            "precision": result["engine"]["precision"],
            "accuracy_with_target_statistics": accuracy_with_target_statistics(folder, shards),
            "cluster_index": cluster_index(folder),
        },
        "overlaps": overlaps(mean_of_sources(folder, shards), result["target"]["classes"]),
        "curve": {
            name: [round(line[name], 4) for line in shown]
            for name in CURVES
            if all(name in line for line in shown)
        },
    }


def measure(words, shards, folder, path):
    starts = folder.with_name(f"{folder.name}.commits")
    if not (folder / "result.json").exists():
        with starts.open("a") as file:
            file.write(f"{this_commit()}\n")
        places = f"data.root={shards}", f"run.dir={folder}", "tracking.enabled=false"
        subprocess.run([sys.executable, "-m", "msda_dist", "train", *words, *places], check=True)
    commits = list(dict.fromkeys(starts.read_text().split()))
    write_record(path, record_of(folder, words, commits, shards))


def write_record(path, record):
    entries = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("queue", choices=sorted(path.stem for path in QUEUES.glob("*.yaml")))
    parser.add_argument("names", nargs="*", metavar="RUN", help="only these runs, in this order")
    parser.add_argument("--data", type=Path, required=True, help="the shards")
    parser.add_argument("--runs", type=Path, required=True, help="where the run folders go")
    parser.add_argument("--records", type=Path, default=RECORDS)
    given = parser.parse_args(arguments)
    queue = read_queue(given.queue)
    if unknown := [name for name in given.names if name not in queue]:
        parser.error(f"{given.queue} has no run {unknown[0]}. It has {', '.join(queue)}.")
    (runs := given.runs.resolve() / given.queue).mkdir(parents=True, exist_ok=True)
    for name in given.names or queue:
        path = given.records / given.queue / f"{name}.json"
        with suppress(Timeout), FileLock(runs / f"{name}.lock", timeout=0):
            if not path.exists():
                measure(queue[name], given.data.resolve(), runs / name, path)


if __name__ == "__main__":
    main()

"""A stand-in with DomainNet's counts and 345 classes, filled with PACS's images: build it, stream
a pass on two ranks, resume late in a long schedule, and evaluate.

python -m benchmarks.domainnet PACS_SHARDS SCRATCH [SHARE]
"""

import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.data_sets import DataSet
from msda_dist.cli.tables import print_table
from msda_dist.data.sources.descriptions import benchmark_called
from tests.jobs import finish, logged, result_of, started, torchrun

STEPS = 100_000
WORDS = [
    *("data.root=shards", "data.target=clipart", "data.image_size=32", "data.validation=0"),
    *("data.source_batch=128", "data.target_batch=128", "model.backbone=small_cnn"),
    *(f"train.steps={STEPS}", "run.dir=run", "run.snapshots=0", "tracking.enabled=false"),
]


def make_stand_in(pacs, share):
    """Hard links, so it takes no room."""
    files = pacs.write_domains(pacs.domains, Path("pacs"))
    Path("images/splits").mkdir(parents=True)
    made = 0
    for domain, described in benchmark_called("domainnet").domains.items():
        for label in range(345):
            Path(f"images/{domain}/class_{label}").mkdir(parents=True)
        for split, count in described.counts.items():
            with Path(f"images/splits/{domain}_{split}.txt").open("w") as lines:
                for number in range(made, made := made + round(share * count)):
                    file = files[number % len(files)]
                    path = f"{domain}/class_{number % 345}/{number}{file.suffix}"
                    os.link(file, f"images/{path}")
                    lines.write(f"{path} {number % 345}\n")
    return made


def stream_one_pass():
    """Under torchrun: load this rank's slots of the sources' first pass, and save their ids."""
    from msda_dist.config.resolving import config_from_words
    from msda_dist.engine.world import init_distributed
    from msda_dist.job.preparation import prepare

    config = config_from_words([*WORDS, "method.name=source_only"])
    with init_distributed(config.engine) as world:
        before, began = psutil.Process().memory_info().rss, time.perf_counter()
        loader = prepare(config, world).loader
        total, ids = sum(map(len, loader.splits.labelled)), []
        loader.load(0)
        first = time.perf_counter() - began
        for step in range(-(-total // 128)):
            fields = loader.load(step)["source"].fields()
            ids += fields["ids"][step * 128 + fields["slots"] < total].tolist()
        grown = psutil.Process().memory_info().rss - before
        everyone = np.sort(np.concatenate(world.all_gather(ids)))
        expected = np.sort([sample.id for part in loader.splits.labelled for sample in part])
        assert np.array_equal(everyone, expected), "An image did not come exactly once."
        figures = {
            "A pass over the sources, in which each image came once": f"{total:,}",
            "What a rank grew by over that pass, MB": f"{grown / 1e6:.0f}",
            "From opening the shards to the first batch, s": f"{first:.2f}",
        }
        world.on_rank_zero(lambda: Path("pass.json").write_text(json.dumps(figures)))


def start_and_resume():
    """The checkpoint of an early step stands in for one near the end: only its number changes."""
    command, began = torchrun(2, WORDS), time.perf_counter()
    with started(command) as job:
        job.until(logged)
        first = time.perf_counter() - began
        job.process.terminate()
        job.wait()
    (early,), late = Path("run/checkpoints").glob("step-*"), STEPS - 11
    about = json.loads((early / "checkpoint.json").read_text())
    (early / "checkpoint.json").write_text(json.dumps(about | {"step": late}))
    early.rename(early.with_name(f"step-{late:08d}"))
    began = time.perf_counter()
    with started(command) as job:
        job.until(lambda: logged()[-1]["step"] > late)
        resumed = time.perf_counter() - began
        assert job.wait() == 0, job.output
    result = result_of()
    step = result["resumed_from_step"] + 1
    return {
        "From the command to the first step, s": f"{first:.1f}",
        f"From the command to step {step:,} of {STEPS:,}, on a resume, s": f"{resumed:.1f}",
        "Images evaluated": f"{result['target']['count']:,}",
        "Peak memory of a rank, GB": f"{result['peak_memory_gb']['host']:.2f}",
    }


def main(pacs, scratch, share="1"):
    pacs = DataSet(Path(pacs).resolve())
    Path(scratch).mkdir(parents=True)
    os.chdir(scratch)
    count, began = make_stand_in(pacs, float(share)), time.perf_counter()
    build = "msda_dist shards build images --benchmark domainnet --out shards"
    finish([sys.executable, "-m", *build.split()], seconds=7200)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    figures = {
        "Images": f"{count:,}",
        "The build, s": f"{time.perf_counter() - began:.0f}",
        "The build's peak memory, GB": f"{peak:.2f}",
    }
    finish(torchrun(2, [], "benchmarks.domainnet"), seconds=7200)
    figures |= json.loads(Path("pass.json").read_text()) | start_and_resume()
    print_table([["", f"{float(share):.0%} of DomainNet"], *figures.items()])


if __name__ == "__main__":
    stream_one_pass() if "RANK" in os.environ else main(*sys.argv[1:])

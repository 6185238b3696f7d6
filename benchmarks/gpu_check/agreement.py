"""Every way to run a small job must end, and with the weights of one eager process."""

import signal
from functools import partial

from safetensors.torch import load_file

from benchmarks.gpu_check.jobs import needs, training
from benchmarks.gpu_check.outcomes import require

STEPS = 5
"""A CUDA graph is first replayed in the third."""
TOLERANCES = {"fp64": 1e-6, "fp32": 1e-3}
_NO_TF32 = {"NVIDIA_TF32_OVERRIDE": "0"}

SMALL = [
    *("model.backbone=small_cnn", "data.image_size=16", "data.workers=0", "run.log_every=1"),
    *("data.source_batch=64", "data.target_batch=64", "optim.warmup=0"),
    *("method.name=cmsda", "method.threshold=0.1", "method.contrastive_weight=1"),
    # RandAugment rounds to whole levels, which kernels may do differently. It has its own tests.
    "augment.rounds=0",
]
COMPILED = ["engine.compile=true"]
GRAPHS = [*COMPILED, "engine.cuda_graphs=true"]


def ghost(groups):
    return ["model.norm=ghost", f"model.ghost_groups={groups}"]


def norms(ranks):
    """For each, its words, and the number of ghost groups with which one process equals it."""
    return {
        "ghost, one group a rank": (ghost(ranks), ranks),
        "ghost, eight groups": (ghost(8), 8),
        "sync": (["model.norm=sync"], 1),
        "micro-batches": ([*ghost(8), "engine.micro_batches=2"], 8),
    }


def small(host, precision="fp64", steps=STEPS):
    """A longer run takes smaller steps, or its rounding errors would grow past the tolerance."""
    length = f"train.steps={steps}", f"optim.lr={0.01 / steps}"
    return [*host.words(256), *SMALL, f"engine.precision={precision}", *length]


def reference(host, groups, precision, steps):
    """The weights of one process that communicates with nobody. The parts share them."""
    name = f"reference {groups} {precision} {steps}"
    if not (kept := host.scratch / f"{name}.safetensors").exists():
        words = [*small(host, precision, steps), *ghost(groups)]
        with training(host, name, words, forced=False, env=_NO_TF32) as job:
            job.finish()
        (job.folder / "model.safetensors").rename(kept)
    return load_file(kept)


def compared(host, job, groups, precision="fp64", steps=STEPS):
    result = job.finish()
    observed, expected = result["observed"], reference(host, groups, precision, steps)
    weights = load_file(job.folder / "model.safetensors")
    difference = max(float((weights[name] - expected[name]).abs().max()) for name in expected)
    require(difference <= TOLERANCES[precision], f"Weights differ by {difference:.2g}.")
    require(observed.get("collectives", 0) > 0, f"It did not communicate: {observed}.")
    device = result["provenance"]["hardware"]["device"]
    return {
        "summary": f"within {difference:.1g} of one process",
        "difference": difference,
        **observed,
        **result["engine"],
        "device": device,
    }


def agrees(host, name, words, groups, ranks=1, precision="fp64"):
    with training(host, name, [*small(host, precision), *words], ranks, env=_NO_TF32) as job:
        figures = compared(host, job, groups, precision)
    if set(GRAPHS) <= set(words) and not host.rehearsing:
        require(figures["cuda_graph_inputs"], "No CUDA graph was recorded.")
        require(not figures["cuda_graphs_skipped"], "CUDA graphs were skipped; the log says why.")
    return figures


def every_norm(more=(), ranks=1, but=None):
    return {
        name: partial(agrees, name=name, words=[*words, *more], groups=groups, ranks=ranks)
        for name, (words, groups) in norms(ranks).items()
        if name != but
    }


def under_deepspeed(host, stage, more=()):
    needs("deepspeed")
    words = [*ghost(1), "engine.strategy=deepspeed", f"engine.zero_stage={stage}", *more]
    return agrees(host, " ".join([f"stage {stage}", *more]), words, 1, precision="fp32")


def stop_at(job, step, number):
    """The first rank gets the signal, and a SIGTERM must end every rank with status 3."""
    job.reaches(step)
    job.processes[0].send_signal(number)
    if number == signal.SIGTERM:
        job.exits(3)


def stops_with_graphs(host):
    with training(host, "stopped", [*small(host, steps=10**6), *ghost(1), *GRAPHS]) as job:
        stop_at(job, STEPS, signal.SIGTERM)
    return {"stopped_at_step": len(job.logged())}


def resumes(host, number, ranks):
    """The second start is of one rank, as when a job continues on another number of GPUs."""
    steps, name = 16 if host.rehearsing else 120, number.name
    words = [*small(host, steps=steps), *ghost(8), "run.checkpoint_every=4", "data.workers=2"]
    with training(host, name, words, ranks, start="first") as job:
        stop_at(job, 6, number)
    with training(host, name, words, start="second") as job:
        start = job.finish()["resumed_from_step"]
        require(start and start < steps, f"It continued from step {start} of {steps}.")
        logged = [line["step"] for line in job.logged()]
        require(logged == list(range(1, steps + 1)), "A step was logged twice, or not at all.")
        return {"resumed_from_step": start} | compared(host, job, 8, steps=steps)


CHECKS = {
    "nccl": every_norm(),
    "compiled": every_norm(COMPILED),
    "graphs": every_norm(GRAPHS, but="micro-batches") | {"stopped": stops_with_graphs},
    "two-ranks": every_norm(ranks=2),
    "deepspeed": {f"stage {stage}": partial(under_deepspeed, stage=stage) for stage in range(4)}
    | {"stage 2, compiled": partial(under_deepspeed, stage=2, more=COMPILED)},
    "resume": {
        "killed": partial(resumes, number=signal.SIGKILL, ranks=1),
        "two ranks stopped": partial(resumes, number=signal.SIGTERM, ranks=2),
    },
}

"""A model of 8 to 512 GPUs, from the collectives and operations that a step is counted to make.

python -m benchmarks.many_gpus

One process stands for rank 0 of eight, on torch's fake process group. The counts do not depend on
the images, so it takes the demo's. All times are assumptions, and none is a measurement.
"""

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_map_only

from msda_dist.config.resolving import config_from_words
from msda_dist.conformance.counting import CollectiveCounter
from msda_dist.data.loading.assembly import assemble
from msda_dist.data.loading.inputs import Pixels
from msda_dist.engine.stopping import Vote
from msda_dist.engine.world import World
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare

IMAGES_PER_SECOND = {"minidomainnet": 25_000, "domainnet": 2_500}
LAUNCH = 8e-6
LATENCY = {8: 30e-6, 64: 100e-6, 512: 200e-6}
BYTES_PER_SECOND = {8: 200e9, 64: 12.5e9, 512: 12.5e9}
SMALL = "data.root=builtin:demo", "data.target=fabric", "data.image_size=32", "data.protocol=whole"
SMALL += "model.pretrained=false", "engine.precision=bf16", "engine.device=cpu"
SMALL += "data.source_batch=16", "data.target_batch=16"


def count(recipe, norm, world):
    """Collectives and other operations beside DDP's and the optimiser's, and gradient bytes."""
    config = config_from_words([recipe, *SMALL, f"model.norm={norm}"])
    learner = build_learner(prepare(config, world), world)
    objective, loader = learner.objective, learner.loader
    batch = learner.batch(0, loader.load(0))
    # Off the CPU, augmentation takes the path that a GPU takes.
    off_cpu = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), loader.load(0))
    with CollectiveCounter() as counter:
        assemble(off_cpu, Pixels, loader.needs.mixing, batch.progress.to("meta"))
        objective(batch, 0)[0].backward()
        objective.average_running_statistics()
        Vote(world, lambda: [False]).result()
    return counter.collectives, counter.operations, sum(p.nbytes for p in objective.parameters())


def seconds(gpus, device, collectives, launches, gradient):
    """The slower of the host and the device. Between nodes, DDP hides behind half a step."""
    all_reduce = 2 * gradient / BYTES_PER_SECOND[gpus]
    waiting = collectives * LATENCY[gpus] + max(0, all_reduce - (gpus > 8) * device / 2)
    return max(launches * LAUNCH, device + waiting)


if __name__ == "__main__":
    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    world = World(0, 8, torch.device("cpu"))
    print("| recipe | norm | collectives | launches | 8 GPUs | 64 | 512 |\n" + "|---" * 7 + "|")
    for recipe, speed in IMAGES_PER_SECOND.items():
        data = config_from_words([recipe, "data.root=any"]).data
        device = (data.source_batch + data.target_batch) / 8 / speed
        for norm in ("ghost", "sync"):
            collectives, launches, gradient = count(recipe, norm, world)
            cells = [f"`{recipe}`", f"`{norm}`", f"{collectives}", f"{launches:,}"]
            for gpus in LATENCY:
                times = (seconds(gpus, device, collectives, n, gradient) for n in (launches, 0))
                cells.append("; ".join(f"{gpus * device / each:.1f}" for each in times))
            print(f"| {' | '.join(cells)} |")

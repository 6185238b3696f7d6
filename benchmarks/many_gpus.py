"""A model of 8 to 512 GPUs, from the collectives and launches that a step is counted to make.

python -m benchmarks.many_gpus

One process stands for rank 0 of eight, on torch's fake process group. It compiles what the recipe
would on a GPU, for its real length. The counts do not depend on the images, so it takes the demo's.
All times are assumptions, and none is a measurement.
"""

from dataclasses import replace
from unittest import mock

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from benchmarks.launches import BACKEND, count_collectives, count_launches
from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.data.augment import views
from msda_dist.data.loading.assembly import assemble
from msda_dist.data.loading.inputs import Pixels
from msda_dist.engine import hardware
from msda_dist.engine.objective import Objective
from msda_dist.engine.stopping import Vote
from msda_dist.engine.world import World
from msda_dist.job.preparation import prepare

IMAGES_PER_SECOND = {"minidomainnet": 25_000, "domainnet": 2_500}
SMALLEST_SOURCE = {"minidomainnet": 18_073, "domainnet": 33_525}
"""Clipart's training images. They give a recipe its fewest steps."""
LAUNCH, GRAPH_CALL = 8e-6, 60e-6
LATENCY = {8: 30e-6, 64: 100e-6, 512: 200e-6}
BYTES_PER_SECOND = {8: 200e9, 64: 12.5e9, 512: 12.5e9}
SMALL = "data.root=builtin:demo", "data.target=fabric", "data.image_size=64", "data.protocol=whole"
SMALL += "model.pretrained=false", "engine.precision=bf16", "engine.device=cpu"
SMALL += "data.source_batch=32", "data.target_batch=16"


def numerics_on_a_gpu(config, steps):
    with mock.patch.object(hardware, "compiler", return_value="gcc"):
        chosen = hardware.choose_numerics(config.engine, torch.device("cuda"), steps)
    return replace(
        chosen,
        compile_backend=chosen.compile_backend and BACKEND,
        small_parts_backend=chosen.small_parts_backend and BACKEND,
        fast_convolutions=False,
    )


def count(recipe, words, steps, world):
    """What is compiled; collectives, launches and calls beside DDP's and the optimiser's; bytes."""
    torch._dynamo.reset()
    prepared = prepare(config := config_from_words([recipe, *SMALL, *words]), world)
    numerics, loader = numerics_on_a_gpu(config, steps), prepared.loader
    objective = Objective(
        prepared.method, world.device, numerics, ghost=config.model.norm == "ghost"
    )
    objective.to(memory_format=torch.channels_last)
    augment, loaded = numerics.compiled_part(assemble), loader.load(0)

    def step():
        objective.zero_grad()
        objective(augment(loaded, Pixels, loader.needs.mixing, torch.tensor(0.5)), 0)[0].backward()
        objective.average_running_statistics()
        Vote(world, lambda: [False]).result()

    with mock.patch.object(views, "operate_in_groups", views.operate_at_once):  # As on a GPU.
        collectives = count_collectives(step)
        step()
        launches, calls = count_launches(step)
    gradient = sum(parameter.nbytes for parameter in objective.parameters())
    return objective.compile_scope, collectives, launches, calls, gradient


def seconds(gpus, device, collectives, host, gradient):
    """The slower of the host and the device. Between nodes, DDP hides behind half a step."""
    all_reduce = 2 * gradient / BYTES_PER_SECOND[gpus]
    waiting = collectives * LATENCY[gpus] + max(0, all_reduce - (gpus > 8) * device / 2)
    return max(host, device + waiting)


if __name__ == "__main__":
    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    world, eager = World(0, 8, torch.device("cpu")), "engine.compile=false"
    header = ["recipe", "with", "compiled", "collectives", "launches", "calls"]
    table = [[*header, *(f"{gpus} GPUs" for gpus in LATENCY)]]
    for recipe, speed in IMAGES_PER_SECOND.items():
        config = config_from_words([recipe, "data.root=any"])
        device = (config.data.source_batch + config.data.target_batch) / 8 / speed
        sources = {"minidomainnet": 3, "domainnet": 5}[recipe]
        steps = config.train.epochs * sources * SMALLEST_SOURCE[recipe] // config.data.source_batch
        for words in [], [eager], [eager, "model.norm=sync"]:
            scope, collectives, launches, calls, gradient = count(recipe, words, steps, world)
            host = launches * LAUNCH + calls * GRAPH_CALL
            cells = [f"`{recipe}`", f"`{' '.join(words)}`" if words else "its defaults"]
            cells += [f"`{scope}`" if scope else "no"]
            cells += [f"{number:,}" for number in (collectives, launches, calls)]
            for gpus in LATENCY:
                speed_up = gpus * device / seconds(gpus, device, collectives, host, gradient)
                cells.append(f"{speed_up:.1f}")
            table.append(cells)
    print_table(table)

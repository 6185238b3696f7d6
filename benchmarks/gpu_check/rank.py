"""One rank of a checked job: `msda train`, made to communicate although there is only one GPU.

python -m benchmarks.gpu_check.rank alone|forced|shared OBSERVED.json [RECIPE] [key=value ...]
"""

import faulthandler
import json
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

from msda_dist import collectives, devices
from msda_dist.cli import main


class GatherBySum(torch.autograd.Function):
    """Gloo's functional all-gather crashes on CUDA tensors, and its all-reduce takes them."""

    @staticmethod
    def forward(_, rows):
        everyone = rows.new_zeros(dist.get_world_size(), *rows.shape)
        everyone[dist.get_rank()] = rows
        dist.all_reduce(everyone)
        return everyone.flatten(0, 1).clone()

    @staticmethod
    def backward(_, gradient):
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]


def share_the_gpu():
    """NCCL refuses two ranks on one GPU."""
    devices.BACKENDS[devices.GPU] = "gloo"
    collectives._all_gather = lambda rows, *_: GatherBySum.apply(rows)


def observe_the_group(observed):
    destroy = dist.destroy_process_group

    def observing():
        observed["backend"] = dist.get_backend()
        observed["collectives"] = dist.group.WORLD._get_sequence_number_for_group()
        destroy()

    dist.destroy_process_group = observing


if __name__ == "__main__":
    (mode, path, *words), observed = sys.argv[1:], {}
    faulthandler.register(signal.SIGUSR1)  # The deadline sends it.
    collectives._forced = mode == "forced"
    if mode == "shared":
        share_the_gpu()
    observe_the_group(observed)
    status = main(["train", *words])
    observed["compiled_graphs"] = counters["stats"]["unique_graphs"]
    observed["cuda_graphs_skipped"] = counters["inductor"]["cudagraph_skips"]
    observed["cuda_graph_inputs"] = counters["inductor"]["cudagraph_recorded_non_static_inputs"]
    Path(path).write_text(json.dumps(observed))
    sys.exit(status)

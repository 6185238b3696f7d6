"""A few updates in this process or, started as a module under torchrun, on several ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

from msda_dist.config.resolving import config_from
from msda_dist.conformance.comparing import Record
from msda_dist.conformance.counting import collectives_by_phase
from msda_dist.engine.learner import Learner
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.strategy import section
from msda_dist.engine.world import World, init_distributed
from msda_dist.errors import InputError
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare

RECIPE = "demo"
ALONE = World(0, 1, torch.device("cpu"))

Values = dict[str, Any]


def learner_for(settings: Values, world: World = ALONE) -> Learner:
    return build_learner(prepare(config_from(RECIPE, settings), world), world)


def trained(settings: Values, world: World = ALONE) -> tuple[Learner, Values]:
    """A learner after all the steps of its run, so that every phase has had its turn.

    With it come its final `state`, and a `history` of each step's losses and tensors.
    """
    learner = learner_for(settings, world)
    history: Values = {}
    for step in range(1, learner.steps + 1):
        losses = learner.update(step - 1, learner.loader.load(step - 1)).losses
        means = torch.stack(world.all_gather(torch.stack(list(losses.values())))).mean(0)
        history |= {f"loss/{n} at step {step}": t for n, t in zip(losses, means, strict=True)}
        state = learner.strategy.state()
        for name, tensor in section(state, "model/").items():
            history[f"the norm of {name} after step {step}"] = tensor.double().norm()
    return learner, {"state": state, "history": history}


def in_one_process(settings: Values, how: str = "in one process") -> Record:
    return Record(how, **trained(settings)[1])


def on_two_ranks(runs: dict[str, Values], folder: Path) -> dict[str, Any]:
    """Each run's `state`, `history` and, under ghost groups, `collectives`; or its `refusal`."""
    (folder / "runs.json").write_text(json.dumps(runs))
    launcher = "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1"
    _run_job([sys.executable, "-m", *launcher, "--nproc_per_node=2", "-m", __name__, str(folder)])
    return torch.load(folder / "states.pt")


def _run_job(command: list[str]) -> None:
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    job = subprocess.run(command, capture_output=True, text=True, env=os.environ | loopback)
    assert job.returncode == 0, job.stderr


def _main(folder: Path) -> None:
    states: dict[str, Any] = {}
    with init_distributed(EngineSettings(device="cpu", timeout=120)) as world:
        for name, settings in json.loads((folder / "runs.json").read_text()).items():
            try:
                learner, states[name] = trained(settings, world)
            except InputError as refusal:
                states[name] = {"refusal": str(refusal)}
                continue
            if settings.get("model.norm") == "ghost":
                states[name]["collectives"] = collectives_by_phase(learner, world)
        if world.rank == 0:
            torch.save(states, folder / "states.pt")


if __name__ == "__main__":
    _main(Path(sys.argv[1]))

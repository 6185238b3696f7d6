"""Run under torchrun: train briefly in each way that a JSON file lists, and save the outcomes."""

import json
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch.profiler import profile

from msda_dist import collectives
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.evaluation import evaluate_with_scores
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.world import init_distributed
from tests.jobs import advance, finish, learner_for, torchrun

STEPS = 3


def outcome(scenario, world):
    """A scenario has `words`, and may `resume` after two steps under other words."""
    torch._dynamo.reset()
    counters.clear()
    learner, start = learner_for(scenario["words"], world), 0
    if "resume" in scenario:
        advance(learner, range(start := 2))
        state = world.all_gather(learner.strategy.state())[0]
        learner = learner_for(scenario["resume"], world)
        learner.restore(state, start, learner.loader.load(start))
    reports = advance(learner, range(start, STEPS - 1))
    with profile() if scenario.get("counted") else nullcontext() as trace:
        reports += advance(learner, [STEPS - 1])
    loader, method = learner.loader, learner.whole_method()
    inference = replace(learner.inference, batch=4)
    return {
        "state": learner.strategy.state(),
        "norms": reports[-1].gradient_norms,
        "scores": evaluate_with_scores(
            ModelState(OutputCache(method, inference, loader.splits)), False
        ),
        "engine": learner.strategy.describe(),
        "collectives": trace and [e.name for e in trace.events() if e.name.startswith("gloo:")],
        "graphs": counters["stats"]["unique_graphs"],
        "breaks": len(counters["graph_break"]),
    }


def on_ranks(ranks, scenarios, folder):
    (folder / "scenarios.json").write_text(json.dumps(scenarios))
    finish(torchrun(ranks, [str(folder)], "tests.engine.scenarios"), folder / "job.log")
    return torch.load(folder / "outcomes.pt")


def _gather_without_gradient(rows, dimension, group):
    """The usual mistake: a detached gather, with the rank's own rows put back."""
    pieces = [torch.empty_like(rows) for _ in range(group.size())]
    torch.distributed.all_gather(pieces, rows.detach())
    pieces[group.rank()] = rows
    return torch.cat(pieces)


if __name__ == "__main__":
    folder, outcomes = Path(sys.argv[1]), {}
    with init_distributed(config_from_words(["engine.device=cpu"]).engine) as world:
        for name, scenario in json.loads((folder / "scenarios.json").read_text()).items():
            gather = _gather_without_gradient if scenario.get("broken") else collectives._all_gather
            with mock.patch.object(collectives, "_all_gather", gather):
                outcomes[name] = outcome(scenario, world)
        if world.rank == 0:
            torch.save(outcomes, folder / "outcomes.pt")

"""Starting runs from tests: in this process, and as real torchrun jobs."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from safetensors.torch import load_file

from msda_dist.config.resolving import config_from_words
from msda_dist.config.stage_lists import TEXT_STAGES
from msda_dist.data.loading.assembly import assemble
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.outputs import OutputCache
from msda_dist.engine.world import World
from msda_dist.job import training
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import prepare
from msda_dist.methods import registry
from tests.warm import WarmProcess

ROOT = Path(__file__).parent.parent
ALONE = World(0, 1, torch.device("cpu"))


WITHOUT_NAMES = [name for name in registry() if name not in TEXT_STAGES]
"""The methods that run on any backbone."""


def tiny(shards, *more):
    """The words of a run that takes a moment."""
    return [
        f"data.root={shards}",
        "data.target=red",
        "data.image_size=16",
        "data.source_batch=12",
        "data.target_batch=6",
        "data.validation=0.1",
        "model.backbone=small_cnn",
        "optim.lr=0.02",
        "train.steps=6",
        "engine.device=cpu",
        "engine.precision=fp32",
        "run.dir=run",
        "run.log_every=1",
        "run.snapshots=1",
        "tracking.enabled=false",
        *more,
    ]


def train(words):
    return training.run(config_from_words(words)).result


def learner_for(words, world=ALONE):
    return build_learner(prepare(config_from_words(words), world), world)


def model_of(learner):
    return ModelState(OutputCache(learner.whole_method(), learner.inference, learner.splits))


def advance(learner, steps):
    return [learner.update(step, learner.loader.load(step), measure=True) for step in steps]


def batch_of(loader, step, progress=0.0, dtype=torch.float32):
    progress = torch.tensor(progress, dtype=dtype)
    return assemble(loader.load(step), type(loader.inputs), loader.needs.mixing, progress)


def logged(run="run"):
    path = Path(run, "metrics.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def result_of(run="run"):
    return json.loads(Path(run, "result.json").read_text())


def same_weights(one, other):
    first, second = (load_file(Path(run, "model.safetensors")) for run in (one, other))
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(ranks, words, module="msda_dist.train", flags=()):
    return [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}"),
        *("--master_addr=127.0.0.1", f"--master_port={free_port()}", *flags, "-m", module, *words),
    ]


def _may_start_warm(command):
    """A benchmark's time and memory must be a user's, and a study's survivors are found by the
    variables with which they were started, which a fork does not change."""
    modules = "torch.distributed.run", "msda_dist", "msda_dist.train"
    is_ours = command[:3] in [[sys.executable, "-m", module] for module in modules]
    return is_ours and command[3:4] != ["tune"] and "PYTEST_CURRENT_TEST" in os.environ


class Job:
    """A command with variables of its own starts afresh, because an import may read them."""

    def __init__(self, command, log, env):
        self._log = Path(log).absolute()
        whole_env = os.environ | {"PYTHONPATH": str(ROOT)} | env
        with self._log.open("w") as file:
            if _may_start_warm(command) and not env:
                self.process = WarmProcess(command, whole_env, self._log)
            else:
                self.process = subprocess.Popen(command, stdout=file, stderr=file, env=whole_env)

    @property
    def output(self):
        return self._log.read_text()

    def wait(self, seconds=300):
        return self.process.wait(seconds)

    def until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.002)

    def rank(self, number):
        """torchrun starts its ranks in order."""
        children = psutil.Process(self.process.pid).children()
        return sorted(children, key=lambda child: (child.create_time(), child.pid))[number]

    def kill(self):
        """As when the machine is switched off."""
        with suppress(psutil.NoSuchProcess):
            for process in [
                *psutil.Process(self.process.pid).children(recursive=True),
                self.process,
            ]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self.process.wait()


@contextmanager
def started(command, log="job.log", env=None):
    job = Job(command, log, env or {})
    try:
        yield job
    finally:
        if job.process.poll() is None:
            job.kill()


def finish(command, log="job.log", env=None, seconds=600):
    with started(command, log, env) as job:
        assert job.wait(seconds) == 0, job.output
        return job.output

"""The one place that imports Ray. Tune places the jobs and runs ASHA; a `Sweep` keeps the state.

Ray's workers import this module, so it must not import torch.
"""

import logging
import os
import secrets
import site
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from msda_dist.errors import InputError, Outage, first_line, is_transient
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.sync import FolderSync
from msda_dist.studies.fork_server import ForkServer
from msda_dist.studies.head_folder import Head, HeadFolder
from msda_dist.studies.trial_runner import TrialResources, TrialSpec, run_job

if TYPE_CHECKING:
    from msda_dist.studies.sweep import Sweep

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "90",
}
# Ray would kill a trial with its worker. The trial sees the worker go, and saves first.
_LOCAL_SETTINGS = {"RAY_kill_child_processes_on_worker_exit": "false"}
_RETRIES_AFTER_A_LOST_WORKER = 2
_SECONDS_FOR_THE_HEAD = 600


class _Shared(NamedTuple):
    """What every worker is given."""

    resources: TrialResources
    trials: Path
    node: str
    """The id of the node that runs the study, and so has the folder `trials`."""
    head: Any
    server_address: str


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join the cluster at `address`, or start a local one."""
    quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with ExitStack() as exits:
        exits.enter_context(warnings.catch_warnings(action="ignore"))
        # Ray's workers import from the folder in which it starts, which may be another person's.
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="msda-")))
        if address:
            try:
                with chdir(scratch):
                    ray.init(address, **quiet)
            except Exception as error:  # Ray has no common type for these.
                raise (Outage if is_transient(error) else InputError)(
                    f"Cannot join Ray at {address} ({first_line(error)}). Start it with `ray "
                    "start`, with this version of Ray and Python; or give no address."
                ) from None
        else:
            token = {"RAY_AUTH_TOKEN": secrets.token_hex()}  # Ray would announce one of its own.
            variables = scratch_home(scratch) | _LOCAL_SETTINGS | token
            with _environment(variables), chdir(scratch):
                _start_local(quiet)
        exits.callback(ray.shutdown)
        yield


def _start_local(options: dict[str, Any]) -> None:
    try:
        ray.init(
            "local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            resources={"TPU": 0},  # Otherwise it asks a metadata service for TPUs.
            object_store_memory=2**27,
            **options,
        )
    except Exception as error:  # Ray's time-out is a bare `Exception`.
        raise Outage(
            f"Ray did not start ({first_line(error)}). It is slow on a busy machine or a network "
            "disk. Run the same command again, and set RAY_TMPDIR to a local folder with a short "
            "path if it fails again."
        ) from None


def scratch_home(folder: Path) -> dict[str, str]:
    """Variables under which Ray's head does not ask the clouds' metadata services where it is.

    The head asks even with usage statistics off, unless this file is in its home folder.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def run(
    sweep: "Sweep", resources: TrialResources, trials: Path, local_server: str, at_once: int
) -> None:
    """Run the sweep's jobs. `resources` are a trial's, and `trials` holds the run folders.

    `local_server` is the address of a fork server for all workers, or empty on a cluster. Up to
    `at_once` workers are started together.
    """
    node, ranks = ray.get_runtime_context().get_node_id(), resources.ranks
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    head = None
    if not local_server:
        head = ray.remote(Head).options(num_cpus=0, scheduling_strategy=here).remote()
    shared = _Shared(resources, trials, node, head, local_server)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="msda-") as scratch,
        _environment(_TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}),
    ):
        tune.run(
            tune.with_parameters(_Worker, shared=shared),
            search_alg=_Searcher(sweep),
            scheduler=_Scheduler(sweep),
            num_samples=-1,
            resources_per_trial={"cpu": resources.cpus * ranks, "gpu": resources.gpus * ranks},
            reuse_actors=True,
            max_failures=_RETRIES_AFTER_A_LOST_WORKER,
            raise_on_failed_trial=False,
            storage_path=scratch,
            verbose=0,
        )


class Asha:
    """ASHA among the candidates of one row. Time is counted in snapshots."""

    def __init__(self, snapshots: int, reduction: int) -> None:
        self._asha = ASHAScheduler("time", "score", "max", snapshots, 1, reduction)
        self.times = [reduction**n for n in range(snapshots) if reduction**n < snapshots]
        """The time of each rung."""

    def promotes(self, candidate: int, rung: int, score: float) -> bool:
        """Record the `score` at a rung, counted from 1."""
        trial = SimpleNamespace(trial_id=candidate)
        self._asha.on_trial_add(None, trial)
        result = {"time": self.times[rung - 1], "score": score}
        return self._asha.on_trial_result(None, trial, result) == ASHAScheduler.CONTINUE


class _Worker(tune.Trainable):
    """Runs one job at a time, and reports every few seconds, so that Tune can stop it cleanly."""

    def setup(self, config: dict[str, Any], shared: _Shared) -> None:
        self._shared = shared
        self._server = ForkServer(shared.server_address)
        self._events = self._run(config["specs"])

    def step(self) -> dict[str, Any]:
        event = next(self._events, None)
        return {**(event or {}), "done": event is None}

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._events.close()
        self._events = self._run(config["specs"])
        return True

    def cleanup(self) -> None:
        self._events.close()
        self._server.close()

    def _run(self, specs: list[TrialSpec]) -> Any:
        shared = self._shared
        if ray.get_runtime_context().get_node_id() == shared.node:
            yield from run_job(
                specs, shared.resources, self._server, shared.trials, lambda name: None
            )
            return

        def on_head(*arguments: Any) -> Any:
            return ray.get(shared.head.call.remote(*arguments), timeout=_SECONDS_FOR_THE_HEAD)

        def send(name: str) -> None:
            # If the run replaces a checkpoint meanwhile, the next call sends the new one.
            with suppress(FileNotFoundError):
                syncs[name].prune(keep=syncs[name].upload())

        with tempfile.TemporaryDirectory(prefix="msda-trials-") as scratch:
            syncs = {}
            for spec in specs:
                remote = HeadFolder(shared.trials / spec.name, on_head)
                syncs[spec.name] = FolderSync(remote, RunFolder(Path(scratch, spec.name)))
                syncs[spec.name].download(remote.names())
            yield from run_job(specs, shared.resources, self._server, Path(scratch), send)


class _Searcher(tune.search.Searcher):
    def __init__(self, sweep: "Sweep") -> None:
        super().__init__()
        self._sweep = sweep

    def suggest(self, trial_id: str) -> Any:
        specs = self._sweep.next_job(trial_id)
        return {"specs": specs} if specs else self.FINISHED

    def on_trial_complete(self, *arguments: Any, **more: Any) -> None:
        """The sweep reads what became of a job from its folders."""

    def save_to_dir(self, *arguments: Any, **more: Any) -> None:
        """Nothing needs saving: the study's folder holds the sweep's state."""


class _Scheduler(FIFOScheduler):
    def __init__(self, sweep: "Sweep") -> None:
        super().__init__()
        self._sweep = sweep

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._sweep.should_continue(trial.trial_id, result) else self.STOP

    def on_trial_error(self, controller: Any, trial: Any) -> None:
        if not trial.should_recover():
            reason = first_line(trial.get_error() or Exception())
            self._sweep.record_lost_worker(trial.trial_id, reason)

"""The one place that imports Ray. Tune places the jobs and runs ASHA; a `Sweep` keeps the state."""

import logging
import secrets
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from msda_dist.errors import InputError, first_line
from msda_dist.studies import cluster
from msda_dist.studies.transfer import TrialFiles, TrialSync
from msda_dist.studies.trial_runner import Event, TrialResources, TrialSpec, work

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "90",
}
# Ray would kill a trial with its worker. The trial sees the worker go, and saves first.
_LOCAL_SETTINGS = {"RAY_kill_child_processes_on_worker_exit": "false"}
_RETRIES_AFTER_A_LOST_WORKER = 2


class Jobs(Protocol):
    def take(self, job: str) -> list[TrialSpec] | None:
        """What the new `job` is to do, if anything is left."""

    def goes_on(self, job: str, event: Event) -> bool: ...

    def lost(self, job: str, reason: str) -> None: ...


@contextmanager
def connected(address: str | None) -> Iterator[list[dict[str, float]]]:
    """Yields the resources of each node."""
    quiet = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    with ExitStack() as exits:
        exits.enter_context(warnings.catch_warnings(action="ignore"))
        if address:
            try:
                ray.init(address, **quiet)
            except Exception as error:  # Ray has no common type for these.
                raise InputError(
                    f"Cannot join Ray at {address} ({first_line(error)}). Start it with `ray "
                    "start`, with this version of Ray and Python; or give no address."
                ) from None
        else:
            home = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="msda-")))
            token = {"RAY_AUTH_TOKEN": secrets.token_hex()}  # Or Ray makes one, and says so.
            with cluster.environment(cluster.scratch_home(home) | _LOCAL_SETTINGS | token):
                ray.init(
                    "local",
                    include_dashboard=False,
                    _node_ip_address="127.0.0.1",
                    resources={"TPU": 0},  # Or it would ask a metadata service for TPUs.
                    object_store_memory=2**27,
                    **quiet,
                )
        exits.callback(ray.shutdown)
        yield [node["Resources"] for node in ray.nodes() if node["Alive"]]


def run(jobs: Jobs, share: TrialResources, trials: Path, is_local: bool) -> None:
    node = ray.get_runtime_context().get_node_id()
    here = NodeAffinitySchedulingStrategy(node, soft=False)
    shelf = None
    if not is_local:
        shelf = ray.remote(TrialFiles).options(num_cpus=0, scheduling_strategy=here).remote(trials)
    shared = {"share": share, "trials": trials, "node": node, "shelf": shelf}
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="msda-") as scratch,
        cluster.environment(_TUNE_SETTINGS),
    ):
        tune.run(
            tune.with_parameters(_Worker, **shared),
            search_alg=_Searcher(jobs),
            scheduler=_Scheduler(jobs),
            num_samples=-1,
            resources_per_trial={"cpu": share.cpus * share.ranks, "gpu": share.gpus * share.ranks},
            reuse_actors=True,
            max_failures=_RETRIES_AFTER_A_LOST_WORKER,
            raise_on_failed_trial=False,
            storage_path=scratch,
            verbose=0,
        )


class Halving:
    """ASHA among the candidates of one row. Time is counted in snapshots."""

    def __init__(self, snapshots: int, reduction: int) -> None:
        self._asha = ASHAScheduler("time", "score", "max", snapshots, 1, reduction)
        self.times = [reduction**n for n in range(snapshots) if reduction**n < snapshots]
        """Of its rungs."""

    def promotes(self, candidate: int, rung: int, score: float) -> bool:
        """Record the `score` at a rung, counted from 1."""
        trial = SimpleNamespace(trial_id=candidate)
        self._asha.on_trial_add(None, trial)
        result = {"time": self.times[rung - 1], "score": score}
        return self._asha.on_trial_result(None, trial, result) == ASHAScheduler.CONTINUE


class _Worker(tune.Trainable):
    """It reports every few seconds, so Tune can always stop it in good order."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self._shared = SimpleNamespace(**shared)
        self._events = self._work(config["orders"])

    def step(self) -> dict[str, Any]:
        event = next(self._events, None)
        return {**(event or {}), "done": event is None}

    def reset_config(self, config: dict[str, Any]) -> bool:
        self._events.close()
        self._events = self._work(config["orders"])
        return True

    def cleanup(self) -> None:
        self._events.close()

    def _work(self, orders: list[TrialSpec]) -> Any:
        shared = self._shared
        if ray.get_runtime_context().get_node_id() == shared.node:
            yield from work(orders, shared.share, shared.trials, lambda name: None)
            return

        def home(method: str, *arguments: Any) -> Any:
            return ray.get(getattr(shared.shelf, method).remote(*arguments))

        with tempfile.TemporaryDirectory(prefix="msda-trials-") as scratch:
            courier = TrialSync(Path(scratch), home)
            for order in orders:
                courier.fetch(order.name)
            yield from work(orders, shared.share, Path(scratch), courier.send)


class _Searcher(tune.search.Searcher):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self._jobs = jobs

    def suggest(self, trial_id: str) -> Any:
        orders = self._jobs.take(trial_id)
        return {"orders": orders} if orders else self.FINISHED

    def on_trial_complete(self, *arguments: Any, **more: Any) -> None:
        """The sweep reads what became of a job from its folders."""

    def save_to_dir(self, *arguments: Any, **more: Any) -> None:
        """Its state is the study's folder."""


class _Scheduler(FIFOScheduler):
    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self._jobs = jobs

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._jobs.goes_on(trial.trial_id, result) else self.STOP

    def on_trial_error(self, controller: Any, trial: Any) -> None:
        if not trial.should_recover():
            self._jobs.lost(trial.trial_id, first_line(trial.get_error() or Exception()))

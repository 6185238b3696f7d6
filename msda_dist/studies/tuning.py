"""`msda tune`: check a study, run what it lacks, and write the winner as a recipe."""

import os
import shlex
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from msda_dist.config.defaults import STUDY, Defaults
from msda_dist.config.resolving import as_recipe, replaced
from msda_dist.config.schema import Config
from msda_dist.engine.stopping import stop_requests
from msda_dist.errors import InputError, RunStopped
from msda_dist.job.run_storage import named_folder
from msda_dist.runs.folder import CONFIG, RECORD, RESULT, RunFolder
from msda_dist.runs.tracking import mirroring
from msda_dist.storage import ownership, urls
from msda_dist.storage.files import locked, typed_path
from msda_dist.storage.links import refuse_links_out
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from msda_dist.studies import cluster
from msda_dist.studies.bucket import StudyBucket
from msda_dist.studies.checks import check_study, fairness_warnings
from msda_dist.studies.folder import BEST, DEFAULTS, TRIALS, Study, StudyFolder
from msda_dist.studies.fork_server import ForkServer
from msda_dist.studies.outcome import faults_in_words, winner_in_words
from msda_dist.studies.planning import Planner
from msda_dist.studies.results import StudyResults
from msda_dist.studies.spec import read_spec, todays_defaults
from msda_dist.studies.sweep import Sweep

_MIRROR = "msda_dist.studies.mlflow_mirror"
_OUTPUTS = BEST, DEFAULTS, "report.html", "table.md", "table.tex", "table.csv"


def working_folder(out: str) -> tuple[StudyFolder, StudyBucket | None]:
    """The folder `out` itself, or one under `./runs` that is as new as the bucket `out`."""
    if not urls.is_url(out):
        return StudyFolder(typed_path(out).resolve()), None
    folder = StudyFolder(named_folder(out))
    bucket = StudyBucket(Remote(out, StorageSettings()), RunFolder(folder.path))
    with _locked(folder):
        bucket.pull()
    return folder, bucket


def _locked(folder: StudyFolder) -> AbstractContextManager[None]:
    busy = f"Another study is running in {folder.path}. Wait for it, or give --out another folder."
    return locked(folder.path, busy)


def plan_study(name: str, words: Sequence[str], folder: StudyFolder) -> tuple[Planner, Study]:
    """Read and check a study, without writing anything."""
    refuse_links_out(folder.path)
    defaults = _stored_defaults(folder)
    spec, overrides = read_spec(name, words, defaults)
    if lacking := [library for library in ("ray", "optuna") if not find_spec(library)]:
        raise InputError(f"{lacking[0]} is not installed. It comes with the `tune` extra.")
    earlier = folder.read()
    is_ours = earlier or (folder.path / TRIALS).exists()
    if not is_ours and (folder.path / RECORD).exists():
        raise InputError(f"{folder.path} holds other results. Give --out a new folder.")
    was_ours = ownership.always if is_ours else ownership.never
    for output in _OUTPUTS:
        ownership.check_replaceable(folder.path / output, was_ours)
    planner = Planner(spec, overrides, defaults)
    study = planner.study(Path(name).stem, earlier)
    check_study(planner, study)
    if defaults and defaults.differ_from(todays_defaults()):
        planner.notes.append(
            "This study keeps the defaults and the recipe that it began with, which have changed "
            "since. For a study with today's, give --out a new folder."
        )
    planner.notes += _left_out(earlier, study, folder) if earlier else []
    planner.notes += fairness_warnings(planner, study)
    return planner, study


def _stored_defaults(folder: StudyFolder) -> Defaults | None:
    """The defaults that the study began with. They count only once a trial has made progress."""
    if not any(RunFolder(path).has_progress() for path in (folder.path / TRIALS).glob("*")):
        return None
    defaults = Defaults.stored_in(RunFolder(folder.path).read(DEFAULTS) or {})
    # The folder may be another person's, and a planted key could name a method or a cluster.
    if planted := defaults.values.get(STUDY, {}).keys() - todays_defaults().values[STUDY].keys():
        raise InputError(
            f"{folder.path / DEFAULTS} sets {min(planted)}, which has no default, so it has been "
            "edited. Restore it, or give --out a new folder."
        )
    return defaults


def _left_out(earlier: Study, study: Study, folder: StudyFolder) -> list[str]:
    """A line about the trials that have begun, and that a changed study file no longer asks for."""
    requested = {trial.name for _, _, trial in study.trials()}
    paths = (folder.of(trial) for _, _, trial in earlier.trials() if trial.name not in requested)
    if not (begun := [path for path in paths if RunFolder(path).has_progress()]):
        return []
    text = (
        f"{len(begun):,} trial(s) that have already trained are left out, because the study file "
        f"or the keys have changed. They stay in {folder.path / TRIALS}. Undo the change to "
        "include them."
    )
    if path := next((path for path in begun if not (path / RESULT).exists()), None):
        command = shlex.join(["msda", "train", str(path / CONFIG), f"run.dir={path}"])
        text += f" An unfinished one continues alone like this:\n  {command}"
    return [text]


def tune(
    planner: Planner,
    study: Study,
    folder: StudyFolder,
    say: Callable[[str], None],
    bucket: StudyBucket | None = None,
) -> None:
    finished = sum(folder.is_finished(trial) for _, _, trial in study.trials())
    left = sum(not (c.stopped or folder.is_finished(trial)) for _, c, trial in study.trials())
    left += sum(map(planner.left_to_draw, study.rows)) * len(study.targets) * len(study.seeds)
    for note in planner.notes:
        say(note)
    say(f"{study.name}: {left:,} trials to run, {finished:,} finished before.")
    stop = partial(os.kill, os.getpid(), signal.SIGTERM)
    with _locked(folder), bucket.following(say, stop) if bucket else nullcontext():
        folder.write_defaults(planner.defaults)
        folder.write(study)
        (folder.path / BEST).unlink(missing_ok=True)
        with mirroring(folder.path, planner.common.tracking, say, _MIRROR):
            if left:
                _sweep(planner, study, folder, say)
            write_best(planner, StudyResults(folder, study))


def write_best(planner: Planner, results: StudyResults) -> None:
    """Write the best row's winner, with that of each other method under `per_method`."""
    by_method: dict[str, Config] = {}
    for row, winner in results.ranking():
        config = planner.configs[winner.trials[0].name]
        if results.study.select == "oracle":
            config = replaced(config, {"run.name": f"{row.label} (settings chosen by an oracle)"})
        by_method.setdefault(row.method, config)
    if by_method:
        best, *others = by_method.values()
        lines = [*winner_in_words(results), results.rule_in_words, *faults_in_words(results)]
        # A line break in a name must not end the comment.
        printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
        header = "".join(f"# {line}\n" for line in printable)
        ownership.write(results.folder.path / BEST, (header + as_recipe(best, others)).encode())


def _sweep(planner: Planner, study: Study, folder: StudyFolder, say: Callable[[str], None]) -> None:
    address = planner.spec.address or os.environ.get("RAY_ADDRESS")
    home = None if address else str(Path.home())
    requested, device = planner.spec.resources, planner.common.engine.device
    with ForkServer() as server:
        if address:
            cluster.check_address(address)
        else:
            os.environ.update(cluster.ON_LOOPBACK)
            server.start()  # The server does its imports while Ray starts.
        from msda_dist.studies import ray_tune

        with ray_tune.connected(address), stop_requests() as stop:
            nodes: cluster.Nodes = ray_tune.nodes()
            if address:
                nodes = cluster.wait_for_workers(ray_tune.nodes, requested, device, stop, say)
            resources = cluster.trial_resources(requested, device, nodes, home)
            say(cluster.describe(resources, requested, device, nodes))
            sweep = Sweep(planner, study, folder, ray_tune.Asha, stop, say)
            # A job that waits for a worker makes an autoscaler add nodes, and Optuna draw blindly.
            is_eager = not address and planner.search.algorithm != "optuna"
            at_once = cluster.slots(resources, nodes[0]) if is_eager else 1
            ray_tune.run(sweep, resources, folder.path / TRIALS, server.address, at_once)
    if stop.is_set():
        raise RunStopped("Stopped on request. Run the same command again to continue.")

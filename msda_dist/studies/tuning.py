"""`msda tune`: check a study, run what it lacks, and write the winner as a recipe."""

import os
import shlex
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from msda_dist.config.defaults import STUDY, Defaults
from msda_dist.config.papers import papers
from msda_dist.config.recipe_files import read_word
from msda_dist.config.resolving import as_recipe, replaced
from msda_dist.config.schema import Config
from msda_dist.engine.stopping import stop_requests
from msda_dist.errors import InputError, RunStopped, unknown
from msda_dist.job.run_storage import named_folder
from msda_dist.runs.folder import CONFIG, RECORD, RESULT, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.reader import RunReader
from msda_dist.runs.tracking import mirroring
from msda_dist.storage import ownership, urls
from msda_dist.storage.files import locked, typed_path
from msda_dist.storage.links import refuse_links_out
from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from msda_dist.studies import cluster
from msda_dist.studies.bucket import StudyBucket
from msda_dist.studies.checks import check_study, fairness_warnings
from msda_dist.studies.folder import BEST, DEFAULTS, TABLES, TRIALS, Study, StudyFolder
from msda_dist.studies.fork_server import ForkServer
from msda_dist.studies.guards import trials_over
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


def plan_study(
    name: str,
    words: Sequence[str],
    folder: StudyFolder,
    dry_run: bool = False,
    as_in: str | None = None,
) -> tuple[Planner, Study]:
    """Read and check a study, without writing anything."""
    refuse_links_out(folder.path)
    defaults, of_paper = _stored_defaults(folder), _words_of_paper(as_in) if as_in else []
    spec, overrides = read_spec(name, [*of_paper, *words], defaults)
    needed = () if dry_run else ("ray", "optuna")
    if lacking := [library for library in needed if not find_spec(library)]:
        raise InputError(f"{lacking[0]} is not installed. It comes with the `tune` extra.")
    earlier = folder.read()
    is_ours = earlier or (folder.path / TRIALS).exists()
    if not is_ours and (folder.path / RECORD).exists():
        raise InputError(f"{folder.path} holds other results. Give --out a new folder.")
    was_ours = ownership.always if is_ours else ownership.never
    for output in _OUTPUTS:
        ownership.check_replaceable(folder.path / output, was_ours)
    for table in filter(ownership.has_record, (folder.path / TABLES).glob("*")):
        ownership.check_replaceable(table)
    planner = Planner(spec, overrides, defaults, list((folder.path / TRIALS).glob(f"*/{SOURCE}")))
    usual_seeds = read_spec(name, [*of_paper, *_without_seeds(words)], defaults)[0].seeds
    added = _add_seeds(planner, usual_seeds, _without_seeds(words) != list(words), earlier)
    study = planner.study(Path(name).stem, earlier)
    study.added_seeds, study.guarded = added, earlier.guarded if earlier else True
    study.row_names, study.column_names = spec.row_names, spec.column_names
    check_study(planner, study, build_models=not dry_run)
    if defaults and defaults.differ_from(todays_defaults()):
        planner.notes.append(
            "This study keeps the defaults and the recipe that it began with, which have changed "
            "since. For a study with today's, give --out a new folder."
        )
    planner.notes += _left_out(earlier, study, folder) if earlier else []
    planner.notes += [*fairness_warnings(planner, study), *_unused_names(study)]
    return planner, study


def _words_of_paper(paper: str) -> list[str]:
    return [f"run.as_in={paper}", f"seeds={_listed(range(papers()[paper]['seeds']))}"]


def _without_seeds(words: Sequence[str]) -> list[str]:
    return [word for word in words if read_word(word)[0] not in ("seeds", "train.seed")]


def _add_seeds(
    planner: Planner, usual: Sequence[int] | None, are_typed: bool, earlier: Study | None
) -> list[int]:
    """Return the seeds beyond the study file's: those typed now, or else those typed last time."""
    seeds = planner.seeds if are_typed or not earlier else earlier.added_seeds
    added = [seed for seed in seeds if seed not in (usual or [planner.common.train.seed])]
    if added and not are_typed:
        planner.seeds = [*planner.seeds, *added]
        planner.notes.append(
            f"The study has seeds={_listed(planner.seeds)}, because an earlier command added "
            f"{_listed(added)}. Give seeds= to change that."
        )
    return added


def _listed(seeds: Iterable[int]) -> str:
    return ",".join(map(str, seeds))


def _unused_names(study: Study) -> Iterator[str]:
    """A warning and no error, because a command may run only some rows or targets of a file."""
    for what, names, keys in (
        ("row", study.row_names, [row.label for row in study.rows]),
        ("column", study.column_names, [*study.targets, "mean"]),
    ):
        if unused := [key for key in names if key not in keys]:
            yield f"Warning: not all of {what}_names are used. {unknown(what, unused[0], keys)}"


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
    cause, fix = "the study file or the keys have changed", "Undo the change"
    if dropped := [seed for seed in earlier.seeds if seed not in study.seeds]:
        cause = f"seeds no longer has {_listed(dropped)}"
        fix = f"Add seeds={_listed(sorted([*study.seeds, *dropped]))}"
    text = (
        f"{len(begun):,} trial(s) that have already trained are left out, because {cause}. They "
        f"stay in {folder.path / TRIALS}. {fix} to include them."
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
    on_end: Callable[[], None] = lambda: None,
) -> None:
    """`on_end` runs once the winner is written, while MLflow still follows the folder."""
    finished = sum(folder.is_finished(trial) for _, _, trial in study.trials())
    over = trials_over(planner, study, folder)
    left = sum(trial.name not in over for _, _, trial in study.trials())
    left += sum(map(planner.left_to_draw, study.rows)) * len(study.targets) * len(study.seeds)
    for note in planner.notes:
        say(note)
    say(f"{study.name}: {left:,} trials to run, {finished:,} finished before.")
    if stopped := sum(bool(RunReader(folder.path / TRIALS / name).failure) for name in over):
        say(f"{stopped:,} diverged or collapsed before. With run.stop_on=[] they would run again.")
    stop = partial(os.kill, os.getpid(), signal.SIGTERM)
    with _locked(folder), bucket.following(say, stop) if bucket else nullcontext():
        folder.write_defaults(planner.defaults)
        folder.write(study)
        (folder.path / BEST).unlink(missing_ok=True)
        with mirroring(folder.path, planner.common.tracking, say, _MIRROR):
            if left:
                _sweep(planner, study, folder, say)
            write_best(planner, StudyResults(folder, study))
            on_end()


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
            with sweep.progress.shown():
                ray_tune.run(sweep, resources, folder.path / TRIALS, server.address, at_once)
    if stop.is_set():
        raise RunStopped("Stopped on request. Run the same command again to continue.")

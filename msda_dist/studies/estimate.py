"""`msda tune --dry-run`: what the trials that are still to run will take."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from msda_dist import devices
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.engine.hardware import cores
from msda_dist.job.dry_run.blank_shards import DataSet, data_to_plan_for
from msda_dist.job.dry_run.estimating import Estimate, Workload, cost_key, estimate
from msda_dist.job.dry_run.plan import Plan, Table
from msda_dist.job.dry_run.request import Request, words_for
from msda_dist.progress import track
from msda_dist.studies.folder import Row, Study, StudyFolder
from msda_dist.studies.planning import Planner, trial_settings
from msda_dist.studies.spec import Resources, read_spec
from msda_dist.studies.tuning import plan_study


def plan_of_study(
    name: str, words: Sequence[str], out: StudyFolder | None, request: Request, as_in: str | None
) -> Iterator[str | Table]:
    """Trials that have finished in `out` are left out."""
    spec, overrides = read_spec(name, words)
    data = data_to_plan_for(spec.recipe, spec.settings | overrides, request.images, request.classes)
    with words_for(data) as blank, tempfile.TemporaryDirectory() as empty:
        folder = out if out and not data else StudyFolder(Path(empty))
        planner, study = plan_study(name, [*words, *blank], folder, dry_run=True, as_in=as_in)
        yield from _parts(planner, study, folder, request, data)


def _parts(
    planner: Planner, study: Study, folder: StudyFolder, request: Request, data: DataSet | None
) -> Iterator[str | Table]:
    resources = planner.spec.resources
    is_for_cpu = planner.common.engine.device == "cpu" or resources.gpus == 0
    machine = request.machine(resources.ranks, is_for_cpu, data)
    if machine.is_timed:
        torch.set_num_threads(resources.cpus or 1)
    workloads: dict[str, Workload] = {}
    by_row: dict[str, list[Estimate]] = defaultdict(list)
    by_setting: dict[tuple[str, str], list[Estimate]] = defaultdict(list)
    trials = list(_trials(planner, study, folder))
    to_run = [trial[:3] for trial in trials if not trial[3]]
    for row, settings, config in track(to_run, len(to_run), "Counting the trials' work"):
        config = replaced(config, {"engine.device": "cpu"} if is_for_cpu else {})
        if (key := cost_key(config)) not in workloads:
            workloads[key] = Workload(config, machine)
        has_rungs = row.kind == "space" and planner.search.asha
        as_trial = replaced(config, trial_settings(config, study.select, has_rungs))
        run = estimate(workloads[key], as_trial, planner.splits(config), planner.steps(config))
        by_row[row.label].append(run)
        by_setting[row.label, settings].append(run)

    count = f"{len(to_run):,} to run" + (
        f", of {len(trials):,}" if len(to_run) < len(trials) else ""
    )
    seeds = ", ".join(map(str, study.seeds))
    totals = {"trials": f"{count}. Targets: {', '.join(study.targets)}. Seeds: {seeds}."}
    notes = [*planner.notes, *(note for each in workloads.values() for note in each.notes)]
    if planner.search.asha and any(row.kind == "space" for row in study.rows):
        notes.append("ASHA will stop some trials early, so the study takes less than this.")
    at_once = machine.gpus // machine.ranks
    if machine.is_timed and workloads and not request.gpus:
        at_once = _slots_here(resources, next(iter(workloads.values())).timed.device)
    plan = Plan(f"the study {study.name}", machine, data, by_row, notes, totals, at_once)
    *parts, last = plan.parts()
    yield from parts
    if len(by_setting) > len(by_row):
        header = ["method", "settings", "trials", "steps", plan.unit]
        yield [header, *([*key, *plan.cells(runs)] for key, runs in by_setting.items())]
    yield last


def _trials(
    planner: Planner, study: Study, folder: StudyFolder
) -> Iterator[tuple[Row, str, Config, bool]]:
    """Each trial's row, its settings in words, its config, and whether it is done."""
    for row, candidate, trial in study.trials():
        is_done = candidate.stopped or folder.is_finished(trial)
        yield row, str(candidate), planner.configs[trial.name], is_done
    for row in filter(planner.left_to_draw, study.rows):
        stand_in = planner.candidate(row, next(planner.row_specs[row.label].settings()))
        for trial in stand_in.trials * planner.left_to_draw(row):
            yield row, "Optuna's choice", planner.configs[trial.name], False


def _slots_here(resources: Resources, device: torch.device) -> int:
    if devices.is_gpu(device):
        return max(1, devices.gpu_count() // resources.ranks)
    return max(1, cores() // ((resources.cpus or 1) * resources.ranks))

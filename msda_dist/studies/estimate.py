"""A dry run: the trials, and their cost from a few steps timed on this machine."""

import torch

from msda_dist import devices
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.devices import device_name
from msda_dist.engine.hardware import cores, peak_memory_gb
from msda_dist.engine.snapshots import snapshot_count
from msda_dist.engine.world import World
from msda_dist.job.cost import TIMED_STEPS, Cost, measure
from msda_dist.job.preparation import prepare
from msda_dist.studies.folder import Row, Study, StudyFolder
from msda_dist.studies.planning import Planner
from msda_dist.studies.spec import Resources
from msda_dist.studies.trial_settings import trial_settings
from msda_dist.studies.validation import cost_key

_THUMBNAIL_BYTES = 48 * 48 * 3
_SECONDS_TO_START_AND_SAVE = 2


def dry_run(planner: Planner, study: Study, folder: StudyFolder) -> tuple[list[list[str]], str]:
    """A table of the trials, with its header, and the estimate in words."""
    resources = planner.spec.resources
    costs: dict[str, Cost] = {}
    table = [["row", "settings", "target", "seed", "steps", "minutes"]]
    seconds = disk = count = 0.0

    def add(row: Row, settings: str, config: Config, is_done: bool) -> None:
        nonlocal seconds, disk, count
        has_rungs = row.kind == "space" and planner.search.asha
        splits = planner.splits(config)
        run = replaced(config, trial_settings(config, study.select, has_rungs)).run
        steps, minutes = planner.steps(config), "done"
        if not is_done:
            if (key := cost_key(config)) not in costs:
                costs[key] = _measure(config, resources)
            cost = costs[key]
            sample = sum(min(len(p), run.snapshot_images) for p in (*splits.labelled, splits.test))
            batch = config.data.source_batch + config.data.target_batch
            snapshots = snapshot_count(run, steps, batch, splits)
            images = snapshots * sample + len(splits.test) + sum(map(len, splits.validation))
            predicting = images * cost.image_seconds / resources.ranks
            own = _SECONDS_TO_START_AND_SAVE + steps * cost.step_seconds + predicting
            saves = 1 + own // (60 * (run.checkpoint_minutes or own))
            saves += steps // (run.checkpoint_every or steps + 1)
            disk += min(saves, run.keep_checkpoints) * cost.checkpoint_bytes + cost.model_bytes
            disk += sample * (snapshots * cost.snapshot_row_bytes + _THUMBNAIL_BYTES)
            seconds, count, minutes = seconds + own, count + 1, f"{own / 60:.1f}"
        seed = str(config.train.seed)
        table.append([row.label, settings, splits.test.domain, seed, f"{steps:,}", minutes])

    for row, candidate, trial in study.trials():
        is_done = candidate.stopped or folder.is_finished(trial)
        add(row, str(candidate), planner.configs[trial.name], is_done)
    for row in filter(planner.left_to_draw, study.rows):
        stand_in = planner.candidate(row, next(planner.row_specs[row.label].settings()))
        for trial in stand_in.trials * planner.left_to_draw(row):
            add(row, "Optuna's choice", planner.configs[trial.name], False)

    text = "".join(f"{note}\n" for note in planner.notes)
    text += f"{count:,.0f} of {len(table) - 1:,} trials are still to run."
    if not costs:
        return table, text
    device = next(iter(costs.values())).device
    memory = " and ".join(f"{gb:.1f} GB on the {n}" for n, gb in peak_memory_gb(device).items())
    hours, at_once = seconds / 3600, min(count, _slots(resources, device))
    return table, (
        f"{text} Estimates, from {TIMED_STEPS} steps of each kind on this {device_name(device)}:\n"
        f"  time    {hours:.2f} hours one at a time, or {hours / at_once:.2f} with "
        f"{at_once:.0f} at once, as here. ASHA would shorten it; compiling and traffic between "
        "ranks are left out.\n"
        f"  memory  {memory}, for each rank of the largest trial\n"
        f"  disk    {disk / 1e9:.2f} GB"
    )


def _measure(config: Config, resources: Resources) -> Cost:
    """Time one rank's share of the batch, in this process."""
    if config.model.norm == "ghost":
        config = prepare(config, World(0, resources.ranks, torch.device("cpu"))).config
        own = max(1, config.model.ghost_groups // resources.ranks)
        config = replaced(config, {"model.ghost_groups": own})
    batches = {
        f"data.{name}": max(2, getattr(config.data, name) // resources.ranks)
        for name in ("source_batch", "target_batch")
    }
    torch.set_num_threads(resources.cpus or 1)
    return measure(replaced(config, batches))


def _slots(resources: Resources, device: torch.device) -> int:
    if devices.is_gpu(device) and resources.gpus != 0:
        return max(1, int(devices.gpu_count() / (resources.gpus or 1) / resources.ranks))
    return max(1, cores() // ((resources.cpus or 1) * resources.ranks))

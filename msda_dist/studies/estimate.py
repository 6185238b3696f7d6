"""A dry run: the trials, and their cost from a few steps timed on this machine."""

from collections.abc import Iterator

import torch

from msda_dist import devices
from msda_dist.config.resolving import replaced, resolve
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.devices import device_name
from msda_dist.engine.hardware import cores, peak_memory_gb
from msda_dist.engine.snapshots import snapshot_count, snapshot_samples
from msda_dist.engine.world import World
from msda_dist.job.cost import TIMED_STEPS, Cost, measure
from msda_dist.job.preparation import prepare
from msda_dist.studies.checks import cost_key
from msda_dist.studies.folder import Row, Study, StudyFolder
from msda_dist.studies.planning import Planner, trial_settings
from msda_dist.studies.spec import Resources

_THUMBNAIL_BYTES = 48 * 48 * 3
_SECONDS_TO_START_AND_SAVE = 2


def dry_run(planner: Planner, study: Study, folder: StudyFolder) -> tuple[list[list[str]], str]:
    """A table of the trials, with its header, and the estimate in words."""
    resources = planner.spec.resources
    costs: dict[str, Cost] = {}
    table = [["row", "settings", "target", "seed", "steps", "minutes"]]
    hours = disk_bytes = pending = 0.0
    for row, settings, config, is_done in _trials(planner, study, folder):
        splits, steps, minutes = planner.splits(config), planner.steps(config), "done"
        if not is_done:
            if (key := cost_key(config)) not in costs:
                costs[key] = _measure(config if steps else _trainable(config), resources)
            has_rungs = row.kind == "space" and planner.search.asha
            as_trial = replaced(config, trial_settings(config, study.select, has_rungs))
            seconds, size = _seconds_and_bytes(as_trial, splits, steps, costs[key], resources.ranks)
            hours += seconds / 3600
            disk_bytes += size
            pending += 1
            minutes = f"{seconds / 60:.1f}"
        seed = str(config.train.seed)
        table.append([row.label, settings, splits.test.domain, seed, f"{steps:,}", minutes])

    text = "".join(f"{note}\n" for note in planner.notes)
    text += f"{pending:,.0f} of {len(table) - 1:,} trials are still to run."
    if not costs:
        return table, text
    device = next(iter(costs.values())).device
    memory = " and ".join(f"{gb:.1f} GB on the {n}" for n, gb in peak_memory_gb(device).items())
    at_once = min(pending, _slots(resources, device))
    return table, (
        f"{text} Estimates, from {TIMED_STEPS} steps of each kind on this {device_name(device)}:\n"
        f"  time    {hours:.2f} hours one at a time, or {hours / at_once:.2f} with "
        f"{at_once:.0f} at once, as here. ASHA would shorten it; compiling and traffic between "
        "ranks are left out.\n"
        f"  memory  {memory}, for each rank of the largest trial\n"
        f"  disk    {disk_bytes / 1e9:.2f} GB"
    )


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


def _seconds_and_bytes(
    config: Config, splits: Splits, steps: int, cost: Cost, ranks: int
) -> tuple[float, float]:
    """The time that one trial takes, and the size of its folder."""
    run, batch = config.run, config.data.source_batch + config.data.target_batch
    snapshots = snapshot_count(run, steps, batch, splits)
    by_domain, held_out = snapshot_samples(splits, run.snapshot_images)
    rows = sum(map(len, by_domain))
    final_pass = len(splits.test) + sum(map(len, splits.validation))
    predicted = snapshots * (rows + len(held_out)) + final_pass
    seconds = _SECONDS_TO_START_AND_SAVE + steps * cost.step_seconds
    seconds += predicted * cost.image_seconds / ranks

    saves = 1.0 if steps else 0.0
    if run.checkpoint_minutes:
        saves += seconds // (60 * run.checkpoint_minutes)
    if run.checkpoint_every:
        saves += steps // run.checkpoint_every
    weights = min(saves, run.keep_checkpoints) * cost.checkpoint_bytes + cost.model_bytes
    return seconds, weights + rows * (snapshots * cost.snapshot_row_bytes + _THUMBNAIL_BYTES)


def _trainable(config: Config) -> Config:
    """A config without training has no step to time. This one predicts at the same cost."""
    return resolve(config.model_dump(mode="json"), {"method.name": "source_only"})


def _measure(config: Config, resources: Resources) -> Cost:
    """Time one rank's share of the batch, in this process."""
    if config.model.norm == "ghost":
        config = prepare(config, World(0, resources.ranks, torch.device("cpu"))).config
        groups = max(1, config.model.ghost_groups // resources.ranks)
        config = replaced(config, {"model.ghost_groups": groups})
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

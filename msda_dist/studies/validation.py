"""Finding, before anything starts, what would stop a trial or the choice among trials."""

import json

import torch

from msda_dist.config.schema import Config
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.preparation import check_batches, prepare
from msda_dist.runs.tracking import tracking_uri
from msda_dist.studies.folder import Study
from msda_dist.studies.planning import Planner
from msda_dist.studies.search import extremes
from msda_dist.studies.trial_settings import snapshots_under_asha


def check(planner: Planner, study: Study) -> None:
    """It builds each distinct model once, which also downloads its weights once."""
    spec, searches = planner.spec, [row for row in study.rows if row.kind == "space"]
    for row in searches:
        for values in extremes(planner.row_specs[row.label].axes):
            planner.candidate(row, values)
    is_steered = searches and (spec.search.asha or spec.search.algorithm == "optuna")
    if spec.select == "oracle" and not study.labelled:
        raise InputError("select=oracle needs labels on every target. Choose another score.")
    if spec.select == "ensv" and is_steered:
        raise InputError(
            "EnsV compares finished candidates, so it cannot steer ASHA or Optuna. Choose another "
            "score with select=, or a random search without ASHA."
        )
    if planner.common.tracking.enabled:
        tracking_uri(planner.common.tracking)

    snapshots = spec.search.reduction if searches and spec.search.asha else 0
    for config in planner.configs.values():
        check_batches(config.data, spec.resources.ranks)
        if spec.select == "source_validation" and not planner.splits(config).validation:
            raise InputError("select=source_validation needs a hold-out. Set data.validation=0.05.")
        if snapshots_under_asha(config) < snapshots:
            raise InputError(f"ASHA's rungs are snapshots. Set run.snapshots={snapshots} or more.")
        steps, usual = planner.steps(config), snapshots_under_asha(planner.common)
        if snapshots > 1 and not usual == snapshots_under_asha(config) <= steps:
            raise InputError(
                "ASHA compares trials at their snapshots. Give all the same run.snapshots, and "
                "at least as many steps."
            )
    world = World(0, spec.resources.ranks, torch.device("cpu"))
    for config in {cost_key(config): config for config in planner.configs.values()}.values():
        planner.notes += [n for n in prepare(config, world).notes if n not in planner.notes]


def cost_key(config: Config) -> str:
    """A key that is equal for trials with the same networks and passes, which cost the same."""
    values = {
        key: bool(value) if isinstance(value, float) else value
        for key, value in config.public().items()
        if not key.startswith(("train.", "run.", "data.target")) or key == "data.target_batch"
    }
    return json.dumps(values)

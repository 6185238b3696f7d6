"""Checking a planned study before anything starts: errors, and warnings of an unfair table."""

from collections.abc import Iterator

import torch

from msda_dist.config.comparing import differing_settings
from msda_dist.config.schema import Config
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.dry_run.estimating import cost_key
from msda_dist.job.preparation import check_batches, prepare
from msda_dist.runs.tracking import tracking_uri
from msda_dist.studies.folder import Study
from msda_dist.studies.planning import Planner, snapshots_under_asha
from msda_dist.studies.search import extremes


def check_study(planner: Planner, study: Study, build_models: bool = True) -> None:
    """Refuse what would stop a trial, or the choice among trials.

    Each distinct model is built once here, which also downloads its weights once. A dry run
    builds them itself, without weights.
    """
    spec, searches = planner.spec, [row for row in study.rows if row.kind == "space"]
    for row in searches:
        for values in extremes(planner.row_specs[row.label].axes):
            planner.candidate(row, values)
    uses_asha = bool(searches) and spec.search.asha
    uses_optuna = bool(searches) and spec.search.algorithm == "optuna"
    if spec.select == "oracle" and not study.labelled:
        raise InputError("select=oracle needs labels on every target. Choose another score.")
    if spec.select == "ensv" and (uses_asha or uses_optuna):
        raise InputError(
            "EnsV compares finished candidates, so it cannot steer ASHA or Optuna. Choose another "
            "score with select=, or a random search without ASHA."
        )
    if planner.common.tracking.enabled:
        tracking_uri(planner.common.tracking)

    for config in planner.configs.values():
        check_batches(config.data, spec.resources.ranks)
        if spec.select == "source_validation" and not planner.splits(config).validation:
            raise InputError("select=source_validation needs a hold-out. Set data.validation=0.05.")
        if uses_asha:
            _check_rungs(planner, config)
    if not build_models:
        return
    world = World(0, spec.resources.ranks, torch.device("cpu"))
    for config in {cost_key(config): config for config in planner.configs.values()}.values():
        planner.notes += [n for n in prepare(config, world).notes if n not in planner.notes]


def _check_rungs(planner: Planner, config: Config) -> None:
    snapshots, needed = snapshots_under_asha(config), planner.search.reduction
    if snapshots < needed:
        raise InputError(f"ASHA's rungs are snapshots. Set run.snapshots={needed} or more.")
    if snapshots != snapshots_under_asha(planner.common) or snapshots > planner.steps(config):
        raise InputError(
            "ASHA compares trials at their snapshots. Give all the same run.snapshots, and "
            "at least as many steps."
        )


def fairness_warnings(planner: Planner, study: Study) -> Iterator[str]:
    """Warn of settings in which rows differ, unless a variant or a search is meant to vary them."""
    specs = planner.row_specs
    for key in planner.given_to_all:
        lacking = [label for label, spec in specs.items() if key not in spec.method_settings]
        if lacking:
            yield f"Warning: {key} does not reach {', '.join(lacking)}, with no such option."
    varied = {key for spec in specs.values() for key in (*spec.variant_settings, *spec.axes)}
    configs = {
        row.label: [planner.configs[trial.name].public() for trial in row.candidates[0].trials]
        for row in study.rows
        if row.candidates
    }
    for key, by_value in differing_settings(configs).items():
        if key not in varied and not key.startswith("method."):
            values = "; ".join(f"{value} for {', '.join(rows)}" for value, rows in by_value.items())
            yield f"Warning: the rows differ in {key}, which is {values}."

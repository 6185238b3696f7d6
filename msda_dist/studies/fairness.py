"""Warnings about settings that reach only some rows of a study."""

from collections.abc import Iterator

from msda_dist.config.comparing import differing_settings
from msda_dist.studies.folder import Study
from msda_dist.studies.planning import Planner


def uneven_settings(planner: Planner, study: Study) -> Iterator[str]:
    """What a variant or a search varies is meant to differ, and is left out."""
    specs = planner.row_specs
    for key in planner.given_to_all:
        lacking = [label for label, spec in specs.items() if key not in spec.shared]
        if lacking:
            yield f"Warning: {key} does not reach {', '.join(lacking)}, with no such option."
    varied = {key for spec in specs.values() for key in (*spec.own, *spec.axes)}
    configs = {
        row.label: [planner.configs[trial.name].public() for trial in row.candidates[0].trials]
        for row in study.rows
        if row.candidates
    }
    for key, by_value in differing_settings(configs).items():
        if key not in varied and not key.startswith("method."):
            values = "; ".join(f"{value} for {', '.join(rows)}" for value, rows in by_value.items())
            yield f"Warning: the rows differ in {key}, which is {values}."

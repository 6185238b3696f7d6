"""How a trial differs from the same run on its own. None of these keys can change a result."""

from msda_dist.config.schema import Config, flatten
from msda_dist.settings import Values

_SNAPSHOTS_UNDER_ASHA = 4


def trial_settings(config: Config, select: str, has_rungs: bool) -> Values:
    settings: Values = {}
    recipe, overrides = config.command.recipe, config.command.overrides
    given = {*overrides, *(() if isinstance(recipe, str) else dict(flatten(recipe)))}
    if "run.statistics" not in given:  # Only a model that is deployed needs them.
        settings["run.statistics"] = False
    if select in ("bnm", "class_ami"):
        settings["run.all_scores"] = True
    if has_rungs:
        settings["run.snapshots"] = snapshots_under_asha(config)
    elif config.run.snapshots == 0:  # The last one shows a collapse, and costs next to nothing.
        settings["run.snapshots"] = 1
    return settings


def snapshots_under_asha(config: Config) -> int:
    """They are its rungs, so their number cannot be left to each run."""
    return _SNAPSHOTS_UNDER_ASHA if config.run.snapshots == "auto" else config.run.snapshots

"""Fitting a recipe's ghost groups to a new run's batches and ranks. A resumed run keeps its own."""

from msda_dist.config.default_norm import AMPLE_GROUP
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.errors import UnfitRanks
from msda_dist.job.norms import fitting_groups
from msda_dist.methods.base import Method
from msda_dist.models.norm import has_batch_norm

NORM, GROUPS = "model.norm", "model.ghost_groups"


def groups_were_typed(config: Config) -> bool:
    return GROUPS in config.command.overrides


def fit_groups(method: Method, config: Config, ranks: int) -> tuple[Config, list[str]]:
    """The fitted config, and a line on what changed. `set_norms` refuses what is left unfitted."""
    if groups_were_typed(config) or _fits(method, config, ranks):
        return config, []
    wanted, data = config.model.ghost_groups, config.data
    batches = [data.source_batch, *([data.target_batch] if method.needs.target else [])]
    if fitting := fitting_groups(method, config, ranks):
        ample = [n for n in fitting if n <= wanted and min(batches) // n >= AMPLE_GROUP]
        key, value = GROUPS, str(groups := max(ample, default=fitting[0]))
        config = replaced(config, {GROUPS: groups})
    elif fitting_groups(method, replaced(config, {"engine.micro_batches": 1}), ranks):
        return config, []  # The micro-batches are at fault, and `sync` would not allow them either.
    else:
        key, value, config = NORM, "sync", replaced(config, {NORM: "sync"})
    sizes = " + ".join(map(str, batches))
    pieces = config.engine.micro_batches
    each = f", in {pieces} micro-batches each" if pieces > 1 else ""
    return config, [
        f"{wanted} ghost groups do not fit {sizes} images on {ranks} rank(s){each}, so this run "
        f"has {key}={value}."
    ]


def check_resumed_groups(method: Method, config: Config, ranks: int) -> None:
    """A run that has begun cannot take other groups, so refuse ranks that do not suit them."""
    if _fits(method, config, ranks):
        return
    groups, pieces, data = config.model.ghost_groups, config.engine.micro_batches, config.data
    whole = replaced(config, {"engine.micro_batches": 1})
    counts = [
        count
        for count in range(1, groups + 1)
        if data.target_batch % count == 0 and _fits(method, whole, count)
    ]
    raise UnfitRanks(
        f"This run began with model.ghost_groups={groups} and keeps them. Continue it on one of "
        f"these numbers of ranks: {', '.join(map(str, counts))}"
        + (f", with engine.micro_batches times the ranks dividing {groups}" if pieces > 1 else "")
        + f". For a new run on {ranks} rank(s), set run.dir to a new folder."
    )


def _fits(method: Method, config: Config, ranks: int) -> bool:
    if config.model.norm != "ghost" or not has_batch_norm(method):
        return True
    return config.model.ghost_groups in fitting_groups(method, config, ranks)

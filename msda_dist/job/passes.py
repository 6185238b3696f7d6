"""Whether a run's batches allow a pass for each source, and what happens where they do not."""

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.errors import InputError, UnfitRanks
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.domain_passes import DomainPasses
from msda_dist.models.norm import has_batch_norm

PASSES = "method.passes"


def fit_passes(
    method: Method, config: Config, sources: int, ranks: int, has_begun: bool
) -> tuple[Config, list[str]]:
    """A default that does not fit gives way, with a line to say so. A typed value is refused."""
    is_wanted = getattr(config.method, "passes", None) == "per_domain"
    if not is_wanted or not (need := _unmet_need(method, config, sources, ranks)):
        return config, []
    if has_begun:
        raise UnfitRanks(f"This run began with {PASSES}=per_domain, which needs {need}.")
    if PASSES in config.command.overrides:
        raise InputError(f"{PASSES}=per_domain needs {need}. Or set {PASSES}=separate.")
    note = f"A pass for each source needs {need}, so {method.name} has {PASSES}=separate."
    return replaced(config, {PASSES: "separate"}), [note]


def set_domain_passes(method: Method, config: Config, sources: int, ranks: int) -> None:
    """Call it once the norms are set."""
    if not _unmet_need(method, config, sources, ranks):
        count = max(sources, 1) if _passes_matter(method, config) else 1
        is_synced = config.model.norm == "sync"
        method.domain_passes_ = DomainPasses(count, method.ghost_groups_, is_synced)


def _passes_matter(method: Method, config: Config) -> bool:
    backbone = main_backbone(method)
    return config.model.norm != "frozen" and not backbone.is_frozen and has_batch_norm(backbone)


def _unmet_need(method: Method, config: Config, sources: int, ranks: int) -> str | None:
    """BatchNorm needs two images of each source, and every rank at least one."""
    if sources <= 1 or not _passes_matter(method, config):
        return None
    if config.data.sampling != "equal":
        return "data.sampling=equal"
    groups = {"ghost": config.model.ghost_groups, "local": ranks}.get(config.model.norm, 1)
    if config.data.source_batch < (least := sources * max(2 * groups, ranks)):
        return f"a data.source_batch of {least} or more on {ranks} rank(s)"
    return None

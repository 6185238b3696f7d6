"""Giving a method the BatchNorm and the micro-batches that a config asks for, if they fit."""

from msda_dist.collectives import is_alone
from msda_dist.config.schema import Config
from msda_dist.errors import InputError
from msda_dist.methods.base import Method
from msda_dist.models.backbone import backbones
from msda_dist.models.norm import (
    FrozenNorm,
    GhostNorm,
    SyncNorm,
    has_batch_norm,
    learning_norms,
    replace_batch_norms,
    set_ghost_groups,
)
from msda_dist.stages.target_norms import TargetNorms

_SMALLEST_GROUP = 2


def set_norms(method: Method, config: Config, ranks: int) -> None:
    norm, micro_batches = config.model.norm, config.engine.micro_batches
    _check_groups(method, config, ranks)
    _check_micro_batches(method, config, ranks)
    for backbone in backbones(method).values():
        backbone.micro_batches = micro_batches
    if norm == "ghost" and has_batch_norm(method):
        on_a_rank = config.model.ghost_groups // ranks
        if on_a_rank > 1:  # With one group on a rank, the stock layers do just what is wanted.
            replace_batch_norms(method, GhostNorm)
        set_ghost_groups(method, on_a_rank)
        method.ghost_groups_ = on_a_rank
        for backbone in backbones(method).values():
            set_ghost_groups(backbone.net, max(1, on_a_rank // micro_batches))
    elif norm == "frozen" or (norm == "sync" and (ranks > 1 or not is_alone())):
        replace_batch_norms(method, FrozenNorm if norm == "frozen" else SyncNorm)
    if TargetNorms.name in config.stage_names and not learning_norms(method.backbone):
        raise InputError(
            "train.final_statistics=target has nothing to measure: the backbone has no BatchNorm "
            "that learns its statistics. Leave the key out."
        )


def fitting_groups(method: Method, config: Config, ranks: int) -> list[int]:
    """Every `model.ghost_groups` that suits these batches, ranks and micro-batches."""
    batches = _batches(method, config).values()
    unit = ranks * (config.engine.micro_batches if _normalises_in_pieces(method) else 1)
    counts = range(unit, min(batches) // _SMALLEST_GROUP + 1, unit)
    return [count for count in counts if not any(batch % count for batch in batches)]


def _batches(method: Method, config: Config) -> dict[str, int]:
    """The size of each batch that the run draws, by its key."""
    batches = {} if config.data.classes else {"data.source_batch": config.data.source_batch}
    return batches | (
        {"data.target_batch": config.data.target_batch} if method.needs.target else {}
    )


def _normalises_in_pieces(method: Method) -> bool:
    """Heads take a rank's rows all at once, and cached features pass through no network."""
    return any(has_batch_norm(b.net) and not b.is_frozen for b in backbones(method).values())


def _check_groups(method: Method, config: Config, ranks: int) -> None:
    norm, batches = config.model.norm, _batches(method, config)
    if norm == "frozen" or not has_batch_norm(method):
        return
    least = _SMALLEST_GROUP * (ranks if norm == "local" else 1)
    for key, batch in batches.items():
        if batch < least:
            raise InputError(
                f"{key}={batch} leaves BatchNorm a single image. Set it to {least} or more, "
                f"or set model.norm={'sync' if batch > 1 else 'frozen'}."
            )
    groups, fitting = config.model.ghost_groups, fitting_groups(method, config, ranks)
    if norm == "ghost" and groups not in fitting:
        sizes = " and ".join(f"{key}={batch}" for key, batch in batches.items())
        pieces = config.engine.micro_batches if _normalises_in_pieces(method) else 1
        each = f", with engine.micro_batches={pieces} on each," if pieces > 1 else ""
        fix = f"Set it to one of: {', '.join(map(str, fitting))}."
        if not fitting:
            fix = "No number does. " + (
                "Lower engine.micro_batches." if pieces > 1 else "Set model.norm=sync."
            )
        raise InputError(
            f"model.ghost_groups={groups} does not fit. It must cut {sizes} into equal groups of "
            f"{_SMALLEST_GROUP} images or more, which {ranks} rank(s){each} share evenly. {fix}"
        )


def _check_micro_batches(method: Method, config: Config, ranks: int) -> None:
    count, norm = config.engine.micro_batches, config.model.norm
    if count == 1:
        return
    if norm in ("local", "sync") and _normalises_in_pieces(method):
        raise InputError(
            f"engine.micro_batches={count} would change the result under model.norm={norm}, "
            "because BatchNorm would see fewer images at once. Set model.norm=ghost, whose groups "
            "stay whole, or save memory with engine.activation_checkpointing=true."
        )
    if config.engine.cuda_graphs:
        raise InputError(
            "engine.micro_batches runs the backbone again in the backward pass, which a CUDA "
            "graph cannot follow. Set engine.cuda_graphs=false."
        )
    for key, batch in _batches(method, config).items():
        if batch // ranks < count:
            raise InputError(
                f"{key}={batch} gives a rank {batch // ranks} image(s), too few for "
                f"engine.micro_batches={count}. Set that to {batch // ranks} or less."
            )

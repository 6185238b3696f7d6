"""The config that DeepSpeed gets: ours, merged with the user's JSON file."""

import json
from pathlib import Path
from typing import Any

from msda_dist.engine.settings import EngineSettings
from msda_dist.errors import InputError
from msda_dist.storage.stored_json import parse_json

_OURS_IN_BACKBONES = "set engine.precision, which is applied to the backbones alone"

_DEFAULTS = {
    "zero_force_ds_cpu_optimizer": False,
    # This timer makes the host wait for the GPU twice a step.
    "timers.throughput.enabled": False,
    # DeepSpeed's own sizes suit language models, and would take gigabytes.
    "zero_optimization.reduce_bucket_size": 5_000_000,
    "zero_optimization.allgather_bucket_size": 5_000_000,
    "zero_optimization.stage3_prefetch_bucket_size": 5_000_000,
    "zero_optimization.stage3_max_live_parameters": 20_000_000,
    "zero_optimization.stage3_max_reuse_distance": 20_000_000,
}


def deepspeed_config(
    settings: EngineSettings, source_batch: int, ranks: int, clip: float | None
) -> dict[str, Any]:
    fixed = {
        "train_batch_size": (source_batch, "set data.source_batch"),
        "train_micro_batch_size_per_gpu": (source_batch // ranks, "set data.source_batch"),
        "gradient_accumulation_steps": (1, "use more ranks, since losses span the whole batch"),
        "gradient_clipping": (clip or 0.0, "set optim.clip"),
        "zero_optimization.stage": (settings.zero_stage, "set engine.zero_stage"),
        "zero_allow_untested_optimizer": (True, "keep ours, which SGD needs"),
        "fp16.enabled": (False, _OURS_IN_BACKBONES),
        "bf16.enabled": (False, _OURS_IN_BACKBONES),
        "bfloat16.enabled": (None, _OURS_IN_BACKBONES),
        "amp.enabled": (None, _OURS_IN_BACKBONES),
        "torch_autocast.enabled": (False, _OURS_IN_BACKBONES),
        "optimizer": (None, "set optim.name and optim.lr"),
        "scheduler": (None, "set optim.schedule and optim.warmup"),
    }
    path = settings.deepspeed_config
    config = _read(Path(path)) if path else {}
    for key, (ours, fix) in fixed.items():
        section, name = _place(config, key, path)
        theirs = section.get(name, ours)
        if theirs != ours and (theirs or ours is not None):
            raise InputError(
                f"{path} sets {key} to {json.dumps(theirs)}, and this run has {json.dumps(ours)}. "
                f"Remove it from the file, and {fix}."
            )
        if ours is not None:
            section[name] = ours
    for key, value in _DEFAULTS.items():
        section, name = _place(config, key, path)
        section.setdefault(name, value)
    return {name: value for name, value in config.items() if value != {}}


def _read(path: Path) -> dict[str, Any]:
    """The value "auto", common in files made for other trainers, leaves the choice to us."""
    try:
        config = _without_auto(parse_json(path.read_bytes()))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a DeepSpeed config. It should hold one JSON object.")
    return config


def _without_auto(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_auto(each) for key, each in value.items() if each != "auto"}


def _place(config: dict[str, Any], key: str, path: str | None) -> tuple[dict[str, Any], str]:
    section, (*parents, name) = config, key.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            raise InputError(f"In {path}, {parent} should be an object.")
    return section, name

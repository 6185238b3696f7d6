"""Combinations of a method and settings that cannot work, found before the first step."""

import json

from torch import nn

from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.engine.optimiser import parameter_groups
from msda_dist.engine.settings import Rates
from msda_dist.errors import InputError, unknown
from msda_dist.methods.base import Method
from msda_dist.models.heads import LinearHead


def check_method_class(config: Config, splits: Splits) -> None:
    method_class, values = config.method_class, config.public()
    if method_class.needs_domain_ids and len(splits.sources) < 2:
        raise InputError(
            f"{method_class.name} compares source domains with each other, and this run has only "
            f"one ({splits.sources[0]}). Add a source, or choose a method that needs no domain "
            "ids, such as cmsda or dann; `msda methods` lists them."
        )
    for (key, value), reason in method_class.conflicts.items():
        if values.get(key) == value:
            typed = value if isinstance(value, str) else json.dumps(value)
            raise InputError(
                f"{method_class.name} cannot run with {key}={typed}, because {reason}. Change "
                "that key, or the method."
            )


def check_built(method: Method, config: Config) -> None:
    """What shows only once it is built, such as its author's slips."""
    if not hasattr(method, "needs"):
        raise InputError(f"{method.name} must set `needs`, such as Needs(source=('weak',)).")
    if config.model.frozen and method.needs.mixing and method.needs.mixing.name == "cutmix":
        raise InputError(
            "CutMix needs pixels, and model.frozen=true has none. Set method.mix=mixup."
        )
    if config.train.refit and (method.trains_on_target_labels or not _is_linear(method)):
        raise InputError(
            f"train.refit replaces a linear classifier that learnt from the sources, and "
            f"{method.name} has none. Leave the key out, or choose a method such as source_only."
        )
    groups = [*dict.fromkeys([*Rates.model_fields, *parameter_groups(method)])]
    in_phases = [group for phase in method.phases() for group in phase.groups or ()]
    for group in (*in_phases, *config.optim.rates.model_dump()):
        if group not in groups:
            raise InputError(f"{method.name}: " + unknown("parameter group", group, groups))


def _is_linear(method: Method) -> bool:
    is_ours = type(method).predict is Method.predict and type(method).classify is Method.classify
    is_linear = isinstance(method.architecture_.head, LinearHead)
    return is_ours and is_linear and type(method.classifier) is nn.Linear

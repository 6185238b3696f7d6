"""Combinations of a method and settings that cannot work, found before the first step."""

import json
from itertools import pairwise

from msda_dist.config.schema import Config
from msda_dist.config.stage_lists import TEXT_STAGES
from msda_dist.data.loading.splits import Splits
from msda_dist.engine.optimiser import parameter_groups
from msda_dist.engine.settings import Rates
from msda_dist.errors import InputError, unknown
from msda_dist.job.starting import prompts_of
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.network import has_custom_prediction, has_linear_classifier
from msda_dist.runs.stored_model import stored_model
from msda_dist.stages import registry
from msda_dist.stages.base import CHANGES
from msda_dist.stages.few_shot import FewShot
from msda_dist.stages.training import Training


def check_method_class(config: Config, splits: Splits) -> None:
    method_class, values = config.method_class, config.public()
    if config.data.classes and not (
        method_class.defaults_without_sources(()) and stored_model(config.model.pretrained)
    ):
        raise InputError(
            "data.classes is for a run without sources: method.name=shot, with a run or an export "
            "as model.pretrained. Leave the key out."
        )
    if config.model.lora and config.model.frozen:
        raise InputError("model.lora trains the backbone. Set model.frozen=false, or model.lora=0.")
    if _refits(config) and not splits.sources:
        raise InputError("train.refit needs sources. Without them, use `msda adapt --from`.")
    if config.train.refit and Training.name not in config.stage_names:
        raise InputError(f"{method_class.name} learns nothing. Use trusted_names for train.refit.")
    _check_order(config.stage_names)
    if FewShot.name in config.stage_names and not splits.given:
        raise InputError("few_shot needs labelled target images. Set data.target_labels.")
    if config.run.keep_best == "source_validation" and not any(map(len, splits.validation)):
        raise InputError(
            "run.keep_best=source_validation needs held-out source images. Set "
            "data.validation=0.1, or choose a score of the target, such as infomax."
        )
    prompts_of(config, splits.classes)  # A bad file fails before any features are computed.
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
    if config.uses_class_names and not main_backbone(method).tower:
        named = [name for name in (method.name, *config.train.stages) if name in TEXT_STAGES]
        asking = named[0] if named else "model.text_head"
        raise InputError(
            f"{asking} needs a SigLIP or CLIP model, and {config.model.backbone} is none. Use the "
            "recipe frozen-siglip, or set model.backbone=google/siglip-base-patch16-224."
        )
    is_linear = has_linear_classifier(method) and not has_custom_prediction(method)
    if _refits(config) and (method.trains_on_target_labels or not is_linear):
        raise InputError(
            f"train.refit replaces a linear classifier that learnt from the sources, and "
            f"{method.name} has none. Leave the key out, or choose a method such as source_only."
        )
    groups = [*dict.fromkeys([*Rates.model_fields, *parameter_groups(method)])]
    in_phases = [group for phase in method.phases() for group in phase.groups or ()]
    for group in (*in_phases, *config.optim.rates.model_dump()):
        if group not in groups:
            raise InputError(f"{method.name}: " + unknown("parameter group", group, groups))


def _check_order(names: tuple[str, ...]) -> None:
    """The text head may come first, because training starts from it."""
    stages = [registry()[name] for name in names[1:]]
    for earlier, later in pairwise(stages):
        if CHANGES.index(later.changes) < CHANGES.index(earlier.changes):
            raise InputError(
                f"train.stages: {later.name} changes the {later.changes}, which would outdate "
                f"{earlier.name}. Put both in train.stages, with {later.name} first."
            )


def _refits(config: Config) -> bool:
    """Whether a stage replaces the classifier that an earlier one has made."""
    return any(registry()[name].changes == "classifier" for name in config.stage_names[1:])

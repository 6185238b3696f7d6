"""The `stages` section of the config, and the list of stages that a config's keys describe."""

from collections.abc import Collection
from typing import Any

from pydantic import create_model

from msda_dist.data.settings import DataSettings
from msda_dist.engine.settings import TrainSettings
from msda_dist.errors import InputError, unknown
from msda_dist.models.settings import ModelSettings
from msda_dist.runs.settings import RunSettings
from msda_dist.settings import Settings
from msda_dist.stages import registry
from msda_dist.stages.base import Stage
from msda_dist.stages.few_shot import FewShot
from msda_dist.stages.linear_probe import TrustedNames
from msda_dist.stages.statistics import FeatureStatistics
from msda_dist.stages.target_norms import TargetNorms
from msda_dist.stages.training import Training
from msda_dist.stages.zero_shot import ZeroShot

TEXT_STAGES = ZeroShot.name, TrustedNames.name
"""The stages that use the classes' names. `method.name` may name them too."""


class _Stages(Settings):
    """`StageSettings` adds a field for the options of each stage in the registry."""

    def build(self, name: str) -> Stage:
        """Any stage but training, whose options are other sections of the config."""
        kind = registry()[name]
        return kind(getattr(self, kind.section, Settings()))

    @staticmethod
    def names(
        method: str,
        data: DataSettings,
        model: ModelSettings,
        train: TrainSettings,
        run: RunSettings,
    ) -> tuple[str, ...]:
        names = []
        if model.text_head or method == ZeroShot.name:
            names.append(ZeroShot.name)
        if method != ZeroShot.name:
            names.append(Training.name)
        if train.final_statistics == "target":
            names.append(TargetNorms.name)
        if train.refit or method == TrustedNames.name:
            has_labels = data.target_labels or data.target_shots
            names.append(FewShot.name if has_labels else train.refit or TrustedNames.name)
        names += train.stages
        if run.statistics:
            names.append(FeatureStatistics.name)
        return tuple(names)

    @staticmethod
    def check_names(names: Collection[str]) -> None:
        """Check `train.stages`. Training and the statistics have fixed places, and other keys."""
        fixed = Training.name, FeatureStatistics.name
        choices = [name for name in registry() if name not in fixed]
        for name in names:
            if name not in choices:
                raise InputError("train.stages: " + unknown("stage", name, choices))

    @staticmethod
    def use_class_names(names: Collection[str]) -> bool:
        return any(name in TEXT_STAGES for name in names)

    def unused_keys(self, names: Collection[str]) -> tuple[str, ...]:
        """The prefixes of the keys that none of these stages reads."""
        unused = type(self).model_fields.keys() - {registry()[name].section for name in names}
        return tuple(f"stages.{section}." for section in unused)


_SECTIONS: dict[str, Any] = {
    stage.section: (stage.Options, stage.Options())
    for stage in registry().values()
    if stage.Options.model_fields
}
StageSettings = create_model("StageSettings", __base__=_Stages, __module__=__name__, **_SECTIONS)

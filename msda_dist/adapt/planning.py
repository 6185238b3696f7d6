"""The settings of `msda adapt`'s runs."""

from dataclasses import dataclass, field, replace

from msda_dist.adapt.folder import ADAPTED_RUN
from msda_dist.config.defaults import Defaults
from msda_dist.config.resolving import resolve
from msda_dist.config.schema import Config
from msda_dist.methods.cmsda_plus import CmsdaPlus
from msda_dist.methods.source_only import SourceOnly
from msda_dist.settings import Values


@dataclass(frozen=True)
class Plan:
    recipe: Values
    """A built-in recipe, with the chosen values in place of its own."""
    overrides: Values
    """The user's own values, which are applied last."""
    defaults: Defaults = field(default_factory=Defaults.today)

    def config(self, run: str, fixed: Values) -> Config:
        """Every run but the adapted one has the method `source_only`."""
        settings = {"method.name": CmsdaPlus.name, **self.overrides}
        if run != ADAPTED_RUN:
            settings = {k: v for k, v in settings.items() if not k.startswith("method.")}
            settings["method.name"] = SourceOnly.name
        return resolve(self.recipe, {**settings, **fixed}, defaults=self.defaults)

    def with_values(self, values: Values, method: str | None = None) -> "Plan":
        """Dotted keys follow the recipe's sections, and so take their place."""
        if method:
            per_method = self.recipe.get("per_method", {})
            values = {"per_method": per_method | {method: per_method.get(method, {}) | values}}
        return replace(self, recipe={**self.recipe, **values})


def describe(source_only: Config, adapted: Config) -> str:
    height, width = adapted.data.height_width
    frozen = ", frozen" if adapted.model.frozen else ""
    steps = f"{adapted.train.steps or 0:,} steps of {adapted.method_class.name}"
    if not adapted.data.classes:
        steps = f"{source_only.train.steps or 0:,} steps on the sources alone, and {steps}"
    backbone = adapted.model.backbone.partition("@")[0]
    return f"Backbone: {backbone}{frozen}, at {height}×{width}. {steps}."

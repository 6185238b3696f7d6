"""One folder of `msda adapt`, with its plan: all that its runs' configs are made from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msda_dist.adapt.folder import (
    ADAPTED_RUN,
    EARLIER_RUN,
    GUESSES,
    PLAN,
    SOURCE_ONLY_RUN,
    TRIALS,
    is_source_free,
)
from msda_dist.adapt.planning import Plan, describe
from msda_dist.adapt.stored_plan import StoredPlan
from msda_dist.config.defaults import Defaults
from msda_dist.config.schema import Config
from msda_dist.runs.folder import RESULT, RunFolder
from msda_dist.runs.stored_model import stored_model
from msda_dist.settings import Values

Say = Callable[[str], None]


@dataclass(frozen=True)
class Setup:
    stored: StoredPlan
    defaults: Defaults
    fixed: Values
    """The keys that name the shards, the target, any start, and any place outside `out`."""
    out: Path
    notes: list[str]
    """Warnings about the data."""
    read: str
    """A line about the files that were read, if a build read any."""

    @property
    def plan(self) -> Plan:
        return Plan(self.stored.recipe, self.stored.overrides, self.defaults)

    @property
    def needs_trials(self) -> bool:
        return bool(self.stored.budget) and not (self.stored.decision or is_source_free(self.out))

    @property
    def description(self) -> str:
        return describe(self.config(SOURCE_ONLY_RUN), self.config(ADAPTED_RUN))

    @property
    def names_a_method(self) -> bool:
        return any(key.startswith("method.") for key in self.stored.overrides)

    @property
    def prefers_the_adapted_run(self) -> bool:
        """On frozen features a refitted classifier is safer, unless the user chose a method."""
        return self.names_a_method or not self.config(SOURCE_ONLY_RUN).model.frozen

    def config(self, run: str) -> Config:
        of_run = {"run.dir": str(self.out / run)}
        if run == ADAPTED_RUN and self.stored.balances and (self.out / GUESSES).exists():
            of_run["data.target_guesses"] = str(self.out / GUESSES)
        config = self.plan.config(run, self.fixed | of_run)
        if start := self._start_of(run, config):
            return self.plan.config(run, self.fixed | of_run | {"model.pretrained": str(start)})
        return config

    def changed(self, **fields: Any) -> "Setup":
        return replace(self, stored=self.stored.model_copy(update=fields))

    def save(self) -> None:
        fields = self.stored.model_dump(mode="json") | {"defaults": self.defaults.model_dump()}
        RunFolder(self.out).write(PLAN, fields)

    def _start_of(self, run: str, config: Config) -> Path | None:
        """A fine-tuned run goes on from the one before it, and the first from the best trial."""
        decision = self.stored.decision
        if not (decision and decision.start) or config.model.frozen:
            return None
        starts = [self.out / EARLIER_RUN, self.out / TRIALS / decision.start.trial]
        for start in [self.out / SOURCE_ONLY_RUN] if run == ADAPTED_RUN else starts:
            model = stored_model(str(start)) if (start / RESULT).exists() else None
            if model and model.settings.items() >= _network_of(config).items():
                return start
        return None


def _network_of(config: Config) -> Values:
    return {"model.backbone": config.model.backbone, "model.frozen": bool(config.model.frozen)}

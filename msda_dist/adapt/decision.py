"""What a rehearsal found, and the plan for the final runs that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated

from pydantic import BaseModel, Field

from msda_dist.adapt.budget import Budget
from msda_dist.adapt.folder import SOURCE_ONLY_RUN
from msda_dist.adapt.networks import Network
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.scores import Interval
from msda_dist.methods.cmsda_plus import CmsdaPlus
from msda_dist.methods.source_only import SourceOnly
from msda_dist.settings import Values
from msda_dist.stages.linear_probe import PROBES, Plain

FLIPS, TURNS, COLOUR, FOURIER = "flips", "turns", "colour", "fourier"
_COLOUR_OPERATIONS = "autocontrast,equalize,invert,solarize,posterize,color"
_RATE_OF_GOING_ON = 0.4
"""A network that has been fine-tuned goes on at this share of its first learning rate."""
_ADAPTING_SHARES = {True: 0.6, None: 0.35, False: 0.1}
"""The adapted run's share of the time, if adapting did well, was not tried, or did harm."""

Name = Annotated[str, Field(pattern=r"^[\w-]+$")]
"""A trial's name is also that of its files, so another person's plan can name no other place."""


@dataclass(frozen=True)
class TrialScore:
    name: str
    description: str
    balanced_accuracy: Interval
    """On the held-out images."""
    is_chosen: bool = False
    is_baseline: bool = False
    """Whether it is one of the two plain things that a user might do instead."""
    recall: Mapping[str, Interval | None] = field(default_factory=dict)
    """By class."""


@dataclass(frozen=True)
class Rehearsal:
    """How the candidates did on labelled images that stood in for the target."""

    held_out_source: str | None
    """None if no source could be spared, so that groups of the sources were held out."""
    images: int
    trials: Sequence[TrialScore]
    augmentation: Mapping[str, bool]
    """Whether each kind of augmentation that was tested is used."""
    notes: Sequence[str]
    recall: Mapping[str, Interval | None] = field(default_factory=dict)
    """The chosen trial's, by class."""

    def with_chosen(self, name: str) -> "Rehearsal":
        (chosen,) = (trial for trial in self.trials if trial.name == name)
        if chosen.is_chosen:
            return self
        trials = [replace(trial, is_chosen=trial is chosen) for trial in self.trials]
        return replace(self, trials=trials, recall=chosen.recall)

    def to_json(self) -> Values:
        trials = [
            {key: value for key, value in asdict(trial).items() if key != "recall"}
            | {"balanced_accuracy": trial.balanced_accuracy._asdict()}
            for trial in self.trials
        ]
        recall = {name: found and found._asdict() for name, found in self.recall.items()}
        return asdict(self) | {"trials": trials, "recall": recall}


class Start(BaseModel):
    """A trial that fine-tuned a network on the sources alone. Other runs can go on from it."""

    network: Name
    trial: Name


class Decision(BaseModel):
    network: Name
    start: Start | None
    """The best such trial, even if a frozen backbone won."""
    adapts: bool | None
    """Whether the adapted run is to be exported. None if that was not tried."""
    harmful_probes: list[str]
    helpful_probe: str | None = None
    """One that clearly beat the plain probe on a source that was held out whole."""
    rehearsal: Rehearsal
    seconds: float
    """What the trials cost, by the stored speeds."""

    def rehearsal_of(self, candidate: str) -> Rehearsal:
        """The real target can overrule the trials. The chosen one is then that of the export."""
        if candidate in PROBES:
            return self.rehearsal.with_chosen(trial_of_probe(self.network, candidate))
        if candidate == SOURCE_ONLY_RUN and self.start and self.start.network == self.network:
            return self.rehearsal.with_chosen(self.start.trial)
        return self.rehearsal


def trial_of_probe(network: str, probe: str) -> str:
    return network if probe == Plain.name else f"{network}-{probe}"


def with_augmentation(plan: Plan, used: Mapping[str, bool]) -> Plan:
    values: Values = {
        "augment.flip": used.get(FLIPS, False),
        "augment.turns": used.get(TURNS, False),
    }
    if used.get(COLOUR):
        operations = plan.recipe.get("augment.operations") or plan.recipe["augment"]["operations"]
        values["augment.operations"] = f"{operations},{_COLOUR_OPERATIONS}"
    fourier = {"method.fourier": int(used.get(FOURIER, False))}
    return plan.with_values(values).with_values(fourier, CmsdaPlus.name)


def going_on(plan: Plan) -> Plan:
    """For runs that start from a fine-tuned network, whose pseudo-labels are of use at once."""
    plan = plan.with_values({"optim.lr": _RATE_OF_GOING_ON * float(plan.recipe["optim"]["lr"])})
    return plan.with_values({"method.delay": 0}, CmsdaPlus.name)


def final_plan(
    plan: Plan, budget: Budget, network: Network, decision: Decision | None, spent: float
) -> tuple[Plan, float]:
    """The plan of the two runs, and the seconds that they should take. `--from` has no decision."""
    share = _ADAPTING_SHARES[decision.adapts if decision else None]
    runs = budget.final_runs(network, budget.seconds - spent, share)
    plan = replace(plan, recipe=network.recipe)
    of_source_only: Values = {"train.steps": runs.source_only_steps}
    if decision and not network.is_frozen:
        of_source_only["optim.lr"] = network.recipe["optim"]["lr"]
        plan = going_on(with_augmentation(plan, decision.rehearsal.augmentation))
    plan = plan.with_values({"data.image_size": runs.size, "train.steps": runs.adapted_steps})
    return plan.with_values(of_source_only, SourceOnly.name), runs.seconds

"""`train.from`: a new run that starts at a step of another, from all of its state.

A branch is a resume in a new folder. Samples, schedules and ramps are functions of the step and of
the branch's settings, so only the checkpoint's tensors need fitting to those settings.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import FROM, Config, nest
from msda_dist.engine.monitor import RunState
from msda_dist.engine.optimiser import learning_rate, moments, parameter_groups
from msda_dist.engine.settings import OptimSettings
from msda_dist.engine.strategy import on_host, section
from msda_dist.errors import InputError
from msda_dist.job.preparation import Prepared
from msda_dist.methods.base import Method
from msda_dist.models.teacher import student_names
from msda_dist.runs.checkpoints import Checkpoint
from msda_dist.runs.display import Display
from msda_dist.runs.folder import changed_keys, differences
from msda_dist.runs.guards import Guards
from msda_dist.runs.stored_run import StoredRun, split_step, with_step
from msda_dist.settings import Values
from msda_dist.stages.training import Training
from msda_dist.storage.files import json_sha256

_FIXED = "data.target", "model.backbone", "model.pretrained", "model.frozen", "model.lora"
"""With another value of one of these, the parent's state would be that of another model."""
_CHOOSE_TARGET_LABELS = "data.target_labels", "data.target_shots", "data.protocol", "train.seed"
"""With the target's shards, these decide which of its images are taught and which are scored."""


@dataclass(frozen=True)
class Parent:
    run: StoredRun
    step: int

    @classmethod
    def of(cls, config: Config) -> Self:
        place, step = split_step(config.train.parent or "")
        run = StoredRun.open(place)
        return cls(run, run.choose(step))

    def pinned(self, config: Config) -> Config:
        """The config with the step filled in, since the parent may go on to save others."""
        return replaced(config, {FROM: with_step(self.run.place, self.step)})

    def to_json(self) -> Values:
        return {"run": str(self.run), "id": self.run.record["id"], "step": self.step}

    def check(self, prepared: Prepared) -> None:
        config, classes = prepared.config, prepared.splits.classes
        if obstacle := _obstacle(self.run, self.step, config, prepared.identity, classes):
            raise InputError(
                f"{FROM} cannot start from step {self.step} of {self.run}: {obstacle}. Undo that, "
                "or take only the weights, with model.pretrained."
            )

    def start(self, prepared: Prepared, state: RunState, display: Display) -> Checkpoint:
        """The checkpoint that the branch continues from, with `state` as its notes."""
        theirs, record = self.run.load(self.step), self.run.record
        weights, fresh, notes = _fit_weights(section(theirs.tensors, "model/"), prepared.method)
        optimiser, more = _fit_optimiser(section(theirs.tensors, "optimiser/"), fresh, prepared)
        tensors = {f"model/{name}": tensor for name, tensor in weights.items()}
        tensors |= {f"optimiser/{name}": tensor for name, tensor in optimiser.items()}
        tensors |= {n: t for n, t in theirs.tensors.items() if n.startswith("scaler/")}

        before = RunState(**theirs.run_state)
        state.starting_weights, state.parent = before.starting_weights, self.to_json()
        if not fresh:
            state.guards = Guards(before.guards.untrained_loss, was_varied=before.guards.was_varied)
        omitted = prepared.config.before_added() | {FROM: None}
        old, new = (
            omitted | each | {FROM: None} for each in (record["identity"], prepared.identity)
        )
        changes = "".join(f"\n  {line}" for line in differences(old, new))
        opening = f"This run branches from step {self.step} of {self.run}, with "
        opening += f"these changes:{changes}" if changes else "the same settings."
        for note in opening, *notes, *more, *self._on_schedule(prepared):
            display.say(note)
        if warning := _on_held_out_images(before, changed_keys(old, new), prepared):
            state.warnings["held out"] = warning
            display.warn(warning)
        return Checkpoint(self.step, tensors, asdict(state), bool(fresh))

    def _on_schedule(self, prepared: Prepared) -> list[str]:
        step, steps, old_steps = self.step, prepared.steps, self.run.record["steps"]
        if step == steps:
            return [f"No step is left to train. To go on, set train.steps above {steps}."]
        ours, theirs = (
            prepared.config.optim,
            OptimSettings(**nest(self.run.record["config"])["optim"]),
        )
        keys = {"lr", "warmup", "schedule"}
        if steps == old_steps and ours.model_dump(include=keys) == theirs.model_dump(include=keys):
            return []
        text = (
            f"The schedule is that of a {steps}-step run, joined at step {step}: the rate goes "
            f"from {learning_rate(theirs, step - 1, old_steps):.2g} to "
            f"{learning_rate(ours, step, steps):.2g} at once, and ends at "
            f"{learning_rate(ours, steps - 1, steps):.2g}."
        )
        if steps != old_steps:
            text += (
                f" For the method's ramps and phases, {step / steps:.0%} of the run is done, and "
                f"no longer {step / old_steps:.0%}."
            )
        return [text]


def how_to_branch(
    place: str, config: Config, identity: Mapping[str, Any], classes: Sequence[str]
) -> str:
    """A sentence with the command that takes the run in `place` on under `config`, if one can."""
    run = StoredRun.open(place)
    if not run.notes:
        return f"It has no checkpoint that {FROM} could take on under the new settings."
    steps = identity["train.steps"]
    step = max((step for step in run.notes if step <= steps), default=min(run.notes))
    if obstacle := _obstacle(run, step, config, identity, classes):
        return f"{FROM} cannot take it on under the new settings: {obstacle}."
    command = branch_command(str(run), step, changes_from(run.record, config), config)
    return f"To go on from its step {step} under the new settings, as a new run: {command}"


def changes_from(record: Mapping[str, Any], config: Config) -> Values:
    """The keys that a branch of a stored run must be given, to have the settings of `config`."""
    stored, unset = config.before_added() | record["config"], (FROM, "run.dir", "train.epochs")
    values = {key: value for key, value in config.public().items() if key not in unset}
    if values["method.name"] != stored["method.name"]:  # No option passes to another method.
        stored = {key: value for key, value in stored.items() if not key.startswith("method.")}
    return {key: value for key, value in values.items() if value != stored.get(key)}


def branch_command(place: str, step: int | None, changes: Values, config: Config) -> str:
    """If the run has a `run.dir`, the branch gets one beside it, named after what it changes."""
    values = {FROM: with_step(place, step), **changes}
    if config.run.dir:
        values["run.dir"] = f"{place}-branch-{json_sha256(values)[:6]}"
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}
    return " ".join(["msda train", *(f"{k}={shlex.quote(text)}" for k, text in texts.items())])


def _obstacle(
    run: StoredRun, step: int, config: Config, identity: Mapping[str, Any], classes: Sequence[str]
) -> str | None:
    """Why a run with this identity cannot start from that one."""
    theirs = run.record["identity"]
    changed = [key for key in {**theirs, **identity} if theirs.get(key) != identity.get(key)]
    if Training.name not in config.stage_names:
        return f"{config.method.name} takes no steps"
    if key := next((key for key in _FIXED if key in changed), None):
        return f"{key} must stay {json.dumps(run.record['config'].get(key))}"
    if list(classes) != list(run.record.get("model", {}).get("classes", classes)):
        return "the classes differ"
    if run.is_oracle and not config.method_class.trains_on_target_labels:
        return "it is an oracle, so its weights hold the target's labels"
    if run.is_oracle or theirs.get("data.target_labels") or theirs.get("data.target_shots"):
        shards = (f"shards of {site}" for site in theirs["data.target"].split(","))
        if key := next((k for k in (*_CHOOSE_TARGET_LABELS, *shards) if k in changed), None):
            return f"it trained on target labels, whose images could be scored with another {key}"
    if step > identity["train.steps"]:
        return (
            f"train.steps={identity['train.steps']} counts from step 0, and must be {step} or more"
        )
    return None


def _fit_weights(
    theirs: dict[str, Tensor], method: Method
) -> tuple[dict[str, Tensor], set[str], list[str]]:
    """The method's state, the parts of it that start anew, and what to say of them."""
    ours = method.state_dict()
    misfits = [n for n, t in ours.items() if n not in theirs or theirs[n].shape != t.shape]
    if method.architecture_.adapter and not misfits:  # Its features are in the cache already.
        frozen = (name for name in ours if name.startswith("backbone.net."))
        misfits = [n for n in frozen if not on_host(ours[n]).equal(theirs[n].to(ours[n].dtype))]
    if name := next((name for name in misfits if _part(name) == "backbone"), None):
        raise InputError(
            f"{FROM}: these settings give another backbone than the checkpoint's ({name} differs). "
            "Undo the change, or take only the weights, with model.pretrained."
        )
    fresh, notes = set(map(_part, misfits)), []
    if fresh:
        notes.append(
            f"These parts start anew, as it has none that fit: {', '.join(sorted(fresh))}."
        )
    if left := set(map(_part, theirs)) - set(map(_part, ours)):
        notes.append(f"These parts of it are not used: {', '.join(sorted(left))}.")
    weights = {n: on_host(t) if _part(n) in fresh else theirs[n] for n, t in ours.items()}
    for name, student in student_names(method).items():
        if _part(name) in fresh and name in weights:  # A new teacher starts as its student.
            weights[name] = weights[student].clone()
    return weights, fresh, notes


def _fit_optimiser(
    theirs: dict[str, Tensor], fresh: set[str], prepared: Prepared
) -> tuple[dict[str, Tensor], list[str]]:
    """The state of each trained parameter. What the parent lacks is zero, as at a run's start."""
    settings, shapes = prepared.config.optim, dict[str, torch.Size]()
    for group in parameter_groups(prepared.method).values():
        for name, parameter in group.items():
            shapes |= {f"{name}/{key}": parameter.shape for key in moments(settings)}
            shapes |= {f"{name}/step": torch.Size()} if settings.name == "adamw" else {}
    kept = {n: t for n, t in theirs.items() if n in shapes and _part(n) not in fresh}
    if settings.name == "adamw" and len(kept) < len(shapes):
        kept = {}  # ZeRO has one count of steps, for the bias correction of all parameters.
    state = {n: kept[n] if n in kept else torch.zeros(shape) for n, shape in shapes.items()}
    return state, ["The optimiser's state starts anew."] if shapes and not kept else []


def _part(name: str) -> str:
    """The child of the method that a tensor belongs to."""
    return name.replace("/", ".").partition(".")[0]


def _on_held_out_images(parent: RunState, changed: list[str], prepared: Prepared) -> str | None:
    keys = ("train.seed", "data.validation", "data.sources", "shards of ")
    cause = next((key for key in changed if key.startswith(keys)), None)
    if cause and any(map(len, prepared.splits.validation)):
        return (
            f"With another {cause}, the parent may have trained on images that this run holds out. "
            "Its accuracy on held-out sources may be too high."
        )
    return parent.warnings.get("held out")

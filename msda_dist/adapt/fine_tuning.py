"""Fine-tuning the network on the target's labels, with a cross-validation that judges it."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from msda_dist.adapt.array_files import read_arrays, write_arrays
from msda_dist.adapt.decision import going_on, with_augmentation
from msda_dist.adapt.folder import ADAPTED_RUN, FINE_TUNED, GUESSES, SOURCE_ONLY_RUN, TRIALS
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.target import Target
from msda_dist.adapt.trained_runs import TrainedRun, load_model_state, load_run_at
from msda_dist.config.schema import Config
from msda_dist.engine.world import World, init_distributed
from msda_dist.features.grouping import stratified_folds
from msda_dist.job import training
from msda_dist.runs.folder import RECORD, RESULT, RunFolder
from msda_dist.runs.stored_model import stored_model
from msda_dist.serving.predicting import prediction_writer
from msda_dist.settings import Values
from msda_dist.storage.files import json_sha256

FORMAT_VERSION = 1
_MIN_LABELS, _FOLDS, _ALL = 50, 3, "all"


@dataclass(frozen=True)
class FineTuned:
    folder: Path
    config: Config
    out_of_fold: Mapping[int, np.ndarray]
    """For each labelled row of the target, the logits of a run that has not learnt its label."""

    def load(self, setup: Setup, world: World) -> TrainedRun:
        run = load_run_at(self.folder, setup, self.config, world)
        return replace(run, out_of_fold=self.out_of_fold)


def fine_tune(setup: Setup, say: Say) -> FineTuned | None:
    """Every rank calls this. None if too few labels can judge it, or no network is worth trying."""
    if setup.stored.new_classes or not (going := _going_on(setup)):
        return None
    start, run, plan, fixed = going
    target = Target(setup)
    given = Labels.stored(target.sample, target.classes)
    labels = {row: label for row, label in given.by_row.items() if label < len(target.classes)}
    if len(labels) < _MIN_LABELS or not Measurement.of(target, given).is_enough:
        return None
    made_from = [(RunFolder(start).read(RECORD) or {})["id"], sorted(labels.items())]
    folder = setup.out / FINE_TUNED / json_sha256(made_from)[:16]
    config = plan.config(run, fixed)

    def train(name: str, rows: np.ndarray) -> None:
        table = folder / f"{name}.csv"
        with init_distributed(config.engine) as world:
            world.on_rank_zero(lambda: _write_table(table, target, rows, labels))
        of_run = {"run.dir": str(folder / name), "data.target_labels": str(table)}
        training.run(plan.config(run, fixed | of_run), outputs_on_disk=True)

    rows = np.array(sorted(labels))
    out_of_fold: dict[int, np.ndarray] = {}
    folds = stratified_folds(np.array([labels[row] for row in rows]), _FOLDS, target.groups[rows])
    for fold in np.unique(folds):
        name, held_out = f"fold-{fold + 1}", rows[folds == fold]
        if (found := read_arrays(folder / f"{name}.npz", FORMAT_VERSION)) is None:
            say(f"Fine-tuning on your labels, without fold {fold + 1} of {_FOLDS}.")
            train(name, rows[folds != fold])
            found = _predict_and_discard(folder / name, config, target, held_out)
        out_of_fold |= zip(held_out.tolist(), found["logits"], strict=True)
    if not (folder / _ALL / RESULT).exists():
        say("Fine-tuning on all your labels.")
        is_everything = len(rows) == len(target.images.rows_by_id)
        train(_ALL, rows[1:] if is_everything else rows)  # A run must have an image left to score.
    return FineTuned(folder / _ALL, config, out_of_fold)


def _going_on(setup: Setup) -> tuple[Path, str, Plan, Values] | None:
    """The run to start from, the kind of run that goes on from it, and that run's settings."""
    budget, decision = setup.stored.budget, setup.stored.decision
    if not (budget and decision and decision.start):
        return None
    network, run = budget.network(decision.start.network), SOURCE_ONLY_RUN
    if network.name == decision.network:
        run = SOURCE_ONLY_RUN if decision.adapts is False else ADAPTED_RUN
        start = setup.out / run
    else:
        scores = {trial.name: trial.balanced_accuracy for trial in decision.rehearsal.trials}
        if scores[decision.start.trial].high < scores[decision.network].low:
            return None  # A few labels cannot make up for features that are so much worse.
        start = setup.out / TRIALS / decision.start.trial
    if not (model := stored_model(str(start))):
        return None
    size = model.description.architecture.height_width[0]
    plan = replace(setup.plan, recipe=network.recipe)
    plan = going_on(with_augmentation(plan, decision.rehearsal.augmentation))
    fixed: Values = setup.fixed | model.settings | {"model.pretrained": str(start)}
    fixed["train.steps"] = budget.steps_on_labels(network, size, _FOLDS + 1, run == ADAPTED_RUN)
    fixed |= {"run.snapshots": 0, "run.statistics": False}
    if run == ADAPTED_RUN and (setup.out / GUESSES).exists():
        fixed["data.target_guesses"] = str(setup.out / GUESSES)
    return start, run, plan, fixed


def _write_table(path: Path, target: Target, rows: np.ndarray, labels: Mapping[int, int]) -> None:
    """Runs on earlier labels are removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for outdated in set(path.parent.parent.iterdir()) - {path.parent}:
        shutil.rmtree(outdated, ignore_errors=True)
    with prediction_writer(path) as write:
        for row in rows:
            write(target.images.paths[row], [(target.classes[labels[row]], 1)])


def _predict_and_discard(
    run: Path, config: Config, target: Target, rows: np.ndarray
) -> dict[str, np.ndarray]:
    images = target.splits.target.where(np.isin(np.arange(len(target.splits.target)), rows))
    with init_distributed(config.engine) as world:
        model = load_model_state(run, config, target.splits, world)
        found = {"logits": model.outputs(images).logits}

        def keep() -> None:
            write_arrays(run.with_suffix(".npz"), found, FORMAT_VERSION)
            shutil.rmtree(run)

        world.on_rank_zero(keep)
    return found

"""The models that `msda adapt` chooses among. Each is a trained run, and any further stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import softmax

from msda_dist.adapt.folder import ADAPTED_RUN, FINE_TUNED, SOURCE_ONLY_RUN
from msda_dist.adapt.trained_runs import TrainedRun
from msda_dist.config.schema import Config
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.world import World
from msda_dist.features.target import TargetFeatures
from msda_dist.stages.base import Stage, fit_all
from msda_dist.stages.few_shot import TAUGHT, FewShot
from msda_dist.stages.linear_probe import PROBES, Auto, Plain
from msda_dist.stages.zero_shot import ZeroShot

STAGES_BY_CANDIDATE: dict[str, tuple[str, tuple[str, ...]]] = {
    SOURCE_ONLY_RUN: (SOURCE_ONLY_RUN, ()),
    ADAPTED_RUN: (ADAPTED_RUN, ()),
    FINE_TUNED: (FINE_TUNED, ()),
    **{name: (SOURCE_ONLY_RUN, (name,)) for name in (*PROBES, ZeroShot.name, Auto.name)},
}
"""By a candidate's name: the run that it starts from, and the stages that follow."""

DISTILLED = "distilled"

_ROWS_AT_ONCE = 4096


def has_seen_the_target(candidate: str) -> bool:
    return candidate not in (SOURCE_ONLY_RUN, Plain.name, ZeroShot.name)


@dataclass(frozen=True)
class Candidate:
    name: str
    run: TrainedRun
    model: ModelState
    out_of_fold: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each target row whose label it has learnt, the cross-validated logits."""

    def then(self, *stages: Stage) -> "Candidate":
        """The same candidate after these stages."""
        return replace(self, model=fit_all(stages, self.model, self.run.data, self.world))

    @property
    def world(self) -> World:
        return self.model.cache.inference.world

    @cached_property
    def predictions(self) -> np.ndarray:
        """A class for each target image."""
        return self.model.predictions(self.run.data.splits.target)

    @cached_property
    def fair_predictions(self) -> np.ndarray:
        """The predictions to score: none is by a model that has learnt that image's label."""
        predictions = self.predictions.copy()
        for row, logits in self.out_of_fold.items():
            predictions[row] = self.model.adjusted(logits).argmax()
        return predictions

    def fair_logits(self, rows: np.ndarray) -> np.ndarray:
        """The logits behind `fair_predictions`, for some target rows in increasing order."""
        target = self.run.data.splits.target
        logits = self.model.outputs(target.where(np.isin(np.arange(len(target)), rows))).logits
        for place in np.flatnonzero(np.isin(rows, list(self.out_of_fold))):
            logits[place] = self.model.adjusted(self.out_of_fold[rows[place]])
        return logits

    def fair_margins(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        """For each target image, a class's logit less the best other one, and that other class."""
        rows, margins, others = np.arange(len(self.predictions)), [], []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            logits = self.fair_logits(rows[start : start + _ROWS_AT_ONCE])
            of_class = logits[:, label].copy()
            logits[:, label] = -np.inf
            margins.append(of_class - logits.max(1))
            others.append(logits.argmax(1))
        return np.concatenate(margins), np.concatenate(others)

    def confidences(self) -> np.ndarray:
        parts = self.run.data.splits.target.in_parts(_ROWS_AT_ONCE)
        return np.concatenate([softmax(self.model.outputs(p).logits, 1).max(1) for p in parts])


class Candidates:
    def __init__(self, runs: Mapping[str, TrainedRun], config: Config, unseen: np.ndarray) -> None:
        """Stages see only the target images that are `unseen`, that is, in no source."""
        self.config, self._options = config, config.stages.probe
        target = runs[SOURCE_ONLY_RUN].data.splits.target
        self.runs = {
            name: replace(run, data=replace(run.data, target=target.where(unseen)))
            for name, run in runs.items()
        }
        self.source_only = self.runs[SOURCE_ONLY_RUN]
        self._ids, self.probe_images = (
            target.sample_ids(),
            self.source_only.data.target_sample(self._options),
        )
        self.probe_rows = np.flatnonzero(np.isin(self._ids, self.probe_images.sample_ids()))
        """The target's rows of `probe_images`, the images that probes are fitted to."""
        self.named = cache(self._fit)

    @property
    def names(self) -> list[str]:
        """Every candidate that needs no label. `auto` is just another name for a probe."""
        has_text_head = self.source_only.data.zero_shot_weights is not None
        return [SOURCE_ONLY_RUN, ADAPTED_RUN, *PROBES, *([ZeroShot.name] if has_text_head else [])]

    def target_features(self, run: TrainedRun) -> TargetFeatures:
        features = run.data.target_features(run.model, self._options)
        assert features  # A run that diverges does not finish.
        return features

    def taught(
        self, old: Candidate, labels: Mapping[int, int], new_classes: Sequence[str] = ()
    ) -> Candidate:
        """A classifier on `old`'s features that has learnt these labels, by the target's row."""
        run, stage = (
            old.run if old.run.takes_another_head else self.source_only,
            FewShot(self._options),
        )
        if new_classes:
            run = replace(run, data=run.data.with_new_classes(new_classes))
        rows = dict(zip(self._ids[list(labels)].tolist(), labels, strict=True))
        data = replace(run.data, target_labels={image: labels[row] for image, row in rows.items()})
        out_of_fold = {rows[n]: logits for n, logits in stage.out_of_fold(run.model, data).items()}
        return Candidate(TAUGHT, run, stage.fit(run.model, data, old.world), out_of_fold)

    def prepare_for_labels(self) -> None:
        """Put in the fit cache what a round of labelling needs, while its inputs are at hand."""
        self.named(Auto.name)
        run = self.source_only
        FewShot(self._options).label_free_fit(self.target_features(run), run.data)

    def _fit(self, name: str) -> Candidate:
        run_name, stages = STAGES_BY_CANDIDATE[name]
        run = self.runs[run_name]
        trained = Candidate(name, run, run.model, run.out_of_fold)
        return trained.then(*map(self.config.stages.build, stages))

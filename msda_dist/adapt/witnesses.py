"""What the trials' networks say of the target, weighed by how right they were on held-out labels.

The winner's log-probabilities and the others' are added up, with weights that make the held-out
labels likeliest. The others share no weights with the winner, so they can see its mistakes.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from msda_dist.adapt.array_files import read_arrays, write_arrays
from msda_dist.adapt.folder import TRIALS
from msda_dist.adapt.trials import Logits, Trials
from msda_dist.features.grouping import balanced_weights
from msda_dist.features.linear import fit_logit_scale

FORMAT_VERSION = 1
_FILE = f"{TRIALS}/witnesses.npz"


@dataclass(frozen=True)
class Witnesses:
    """The defaults are for a model that had no trials."""

    caution: float = 1
    """A factor on logits that are calibrated on the sites they learnt from, for a new site."""
    own_weight: float = 1
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    logits: np.ndarray = field(default_factory=lambda: np.zeros((0, 1)))
    """The other networks' weighted logits for those rows of the target."""

    @classmethod
    def fit(cls, trials: Trials, winner: Logits, others: Sequence[Logits]) -> "Witnesses":
        labels = trials.labels(trials.held_out)
        at_home = _calibration(winner.validation, trials.labels(trials.validation))
        caution = min(1.0, _calibration(winner.held_out, labels) / at_home)
        if not others:
            return cls(caution)
        networks = [winner, *others]
        scales = np.array([_calibration(logits.held_out, labels) for logits in networks])
        held_out = np.stack([logits.held_out for logits in networks]) * scales[:, None, None]
        weights = _pooling_weights(held_out, labels)
        of_others = np.tensordot((weights * scales)[1:], [logits.target for logits in others], 1)
        rows = np.isin(trials.splits.target.sample_ids(), trials.target.sample_ids())
        return cls(caution, float(weights[0]), np.flatnonzero(rows), of_others)

    @classmethod
    def stored(cls, out: Path) -> "Witnesses":
        if not (found := read_arrays(out / _FILE, FORMAT_VERSION)):
            return cls()
        weights = float(found["caution"]), float(found["own_weight"])
        return cls(*weights, found["rows"], found["logits"])

    def write(self, out: Path) -> None:
        write_arrays(out / _FILE, asdict(self), FORMAT_VERSION)

    def chances(self, logits: np.ndarray, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The chance that each prediction is right, from calibrated logits for some target `rows`.

        The witnesses have seen only some of the rows. What they change there is added to all.
        """
        alone = _probability_of(predictions, logits)
        _, ours, theirs = np.intersect1d(rows, self.rows, return_indices=True)
        if not len(ours):
            return alone
        pooled = self.own_weight * logits[ours] + self.logits[theirs]
        return alone + (_probability_of(predictions[ours], pooled) - alone[ours]).mean()


def expected_on_target(logits: Logits, labels: np.ndarray) -> float:
    """A trial's balanced accuracy, less the calibrated confidence that it loses on the target."""
    scale = _calibration(logits.held_out, labels)
    held_out, target = (
        softmax(scale * rows, 1).max(1).mean() for rows in (logits.held_out, logits.target)
    )
    balanced = balanced_weights(labels) @ (logits.held_out.argmax(1) == labels)
    return float(balanced - max(0, held_out - target))


def _calibration(logits: np.ndarray, labels: np.ndarray) -> float:
    return fit_logit_scale(logits, labels, np.full(len(labels), 1 / len(labels)))


def _pooling_weights(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For logits [networks, images, classes]. Few labels leave the weights near equal shares."""
    equal = np.full(len(logits), 1 / len(logits))

    def loss(weights: np.ndarray) -> float:
        logs = log_softmax(np.tensordot(weights, logits, 1), 1)
        return float(np.square(weights - equal).sum() - logs[np.arange(len(labels)), labels].sum())

    return minimize(loss, equal, bounds=[(0, None)] * len(logits)).x


def _probability_of(classes: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return softmax(logits, 1)[np.arange(len(classes)), classes]

"""Whether a run's model has collapsed or diverged, from its folder and without target labels."""

import math
from collections import deque
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from msda_dist.runs import snapshots
from msda_dist.runs.collapse import collapse_warnings, effective_classes
from msda_dist.runs.folder import METRICS, MODEL, SNAPSHOTS
from msda_dist.runs.guards import EXPLODED_LOSS
from msda_dist.runs.reader import RunReader
from msda_dist.runs.recovery import failed_recovery
from msda_dist.runs.snapshots import Snapshot
from msda_dist.storage.stored_json import parse_json

_ARRAYS = "domains", "labels", "probabilities", "features"
_MAX_LOSS = 10
"""In multiples of the cross-entropy of a uniform guess."""
_MIN_TARGET_FRACTION, _MIN_SOURCE_FRACTION = 0.5, 0.8
"""The fractions of the classes that predictions must use. A model below both has collapsed."""
_ADVICE = "Lower optim.lr, or the weight of the adaptation loss."


class Fault(NamedTuple):
    kind: Literal["collapsed", "diverged", "failed"]
    reason: str


_NOT_FINITE = Fault("diverged", f"Its outputs are not finite. {_ADVICE}")


def find_fault(run: RunReader) -> Fault | None:
    """Why a run has failed, or what is wrong with a finished run's model.

    Many runs predict few classes in their first steps, and recover. So only the end counts.
    """
    if not run.result:
        return Fault(run.failure["kind"], run.failure["reason"]) if run.failure else None
    if "scores" in run.result and run.result["scores"].keys() <= {"source_validation"}:
        return _NOT_FINITE
    classes = len((run.folder.read(MODEL) or {}).get("classes", ()))
    last = _last_losses(run)
    if (loss := sum(map(abs, last.values()))) >= EXPLODED_LOSS:
        return Fault("diverged", f"Its loss ended at {loss:.3g}. {_ADVICE}")
    if classes > 1 and (loss := last.get("loss/classification", 0)) > _MAX_LOSS * math.log(classes):
        guess = f"a uniform guess has {math.log(classes):.2g}"
        return Fault("diverged", f"Its loss ended at {loss:.3g}, where {guess}. {_ADVICE}")
    # After a refit, the snapshots and their warnings may be about the replaced classifier.
    is_refitted = bool(run.result.get("refit"))
    for warning in run.result.get("warnings", ()):
        is_final = warning.startswith(f"At step {run.result['steps']}:") and not is_refitted
        if "have collapsed" in warning and (is_final or "weights have" in warning):
            return Fault("collapsed", warning)
    paths = snapshots.stored(run.folder / SNAPSHOTS)
    if paths and (fault := fault_in_snapshot(paths[-1], features_only=is_refitted)):
        return fault
    if run.result.get("scores", {}).get("class_ami") == 0:
        return Fault("collapsed", f"It gives every target image the same class. {_ADVICE}")
    if not is_refitted and (reason := failed_recovery(*run.series("loss/classification"), classes)):
        return Fault("diverged", reason)
    return None


def fault_in_snapshot(path: Path, features_only: bool = False) -> Fault | None:
    """What was wrong with the model when the snapshot was taken."""
    snapshot = snapshots.read(path, _ARRAYS)
    if not np.isfinite(snapshot.rows["probabilities"]).all():
        return _NOT_FINITE
    counts = np.bincount(snapshot.source("labels"), minlength=len(snapshot.classes))
    counts = counts if counts.any() else np.ones_like(counts)
    predictions = snapshot.target("probabilities").argmax(1)
    class_prior = (counts / counts.sum()).tolist()
    warnings = collapse_warnings(snapshot.target("features"), predictions, class_prior)
    for name in ("features",) if features_only else ("predictions", "features"):
        if name in warnings:
            return Fault("collapsed", warnings[name])
    return None if features_only else _partial_collapse(snapshot, effective_classes(counts))


def _partial_collapse(snapshot: Snapshot, expected: float) -> Fault | None:
    """A target may really lack half of the classes, but a sound model finds them in the sources."""
    on_sources, on_target = (
        side("probabilities").argmax(1) for side in (snapshot.source, snapshot.target)
    )
    if expected < 3 or not len(on_sources):
        return None
    source, target = (effective_classes(np.bincount(side)) for side in (on_sources, on_target))
    possible_on_target = min(expected, len(on_target) / 2)
    if (
        target >= _MIN_TARGET_FRACTION * possible_on_target
        or source >= _MIN_SOURCE_FRACTION * expected
    ):
        return None
    return Fault(
        "collapsed",
        f"Predictions have collapsed to about {target:.1f} of {len(snapshot.classes):,} classes on "
        f"the target, and {source:.1f} on the sources. {_ADVICE}",
    )


def _last_losses(run: RunReader) -> dict[str, float]:
    try:
        with (run.folder / METRICS).open("rb") as file:
            (line,) = deque(file, maxlen=1)
        return {key: value for key, value in parse_json(line).items() if key.startswith("loss/")}
    except (FileNotFoundError, ValueError):
        return {}

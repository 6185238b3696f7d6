"""The chosen candidate as an export, with its calibration and its verdict."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save

from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.folder import ADAPTED, is_source_free
from msda_dist.adapt.folder import MODEL as EXPORT
from msda_dist.adapt.sites import Flags
from msda_dist.adapt.verdict import Verdict, further_warnings
from msda_dist.engine.refitting import weights_with
from msda_dist.features.linear import factor_for
from msda_dist.methods.base import Method
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.folder import MODEL, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving.exporting import describe, export
from msda_dist.serving.model import Model
from msda_dist.settings import Values

_MOST_CONFIDENCE = 0.99
_WORTH_OF_THE_ESTIMATE = 10
"""It counts as this many labels."""
_SCRATCH = ".candidate-"
_MOST_ROWS = 8192
_IN_THE_CARD = (
    *("verdict", "status", "usable", "candidate", "reasons", "estimate", "labels", "sites"),
    *("held_out", "requirements"),
)


def calibration(candidate: Candidate, rows: np.ndarray, verdict: Verdict) -> float:
    """The factor on the logits that makes the mean confidence on the target its accuracy."""
    description = RunFolder(candidate.outputs.model_folder).read(MODEL) or {}
    if description["architecture"].get("rebuilt_by") and not candidate.head:
        return 1  # Its logits are not one layer's.
    estimate, measured = verdict["estimate"], verdict["measured"]
    figures = [(estimate["accuracy"], _WORTH_OF_THE_ESTIMATE)] if estimate else []
    if measured and (measured["is_enough"] or not estimate):
        figures.append((measured[verdict["model"]]["accuracy"]["value"], measured["labelled"]))
    if not figures:
        return 1
    accuracies, weights = zip(*figures, strict=True)
    least = 0.02 + 1 / len(description["classes"])
    accuracy = min(max(np.average(accuracies, weights=weights), least), _MOST_CONFIDENCE)
    return factor_for(candidate.logits(rows[:: -(-len(rows) // _MOST_ROWS)]), accuracy)


def export_candidate(candidate: Candidate, factor: float, verdict: Verdict, sites: Flags) -> None:
    out, folder = candidate.outputs.out, RunFolder(candidate.outputs.model_folder)
    model = Model(folder.path, "cpu")
    weights, description = load_file(folder / WEIGHTS), describe(model)
    if is_source_free(out):  # The new site's images may be read by other levels.
        description["preprocessing"] = (RunFolder(out / ADAPTED).read(MODEL) or {})["preprocessing"]
    description["training"] = _training(description["training"], candidate, verdict)
    description["verdict"] = _for_the_card(verdict) | {"is_calibrated": factor != 1}
    if candidate.head:
        weights = weights_with(candidate.head, candidate.scale, weights)
        description["architecture"] |= {"head": {"name": "linear"}, "parts": Method.inference_parts}
        description["architecture"].pop("rebuilt_by", None)
    for name in weights if factor != 1 else ():
        weights[name] = weights[name] * factor if name.startswith("classifier.") else weights[name]
    for left_by_a_kill in out.glob(f"{_SCRATCH}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=out) as place:
        (scratch := RunFolder(Path(place))).write(MODEL, description)
        (scratch / WEIGHTS).write_bytes(save(weights))
        _statistics(candidate, sites).write(scratch / STATISTICS)
        if (folder / SOURCE).exists():
            (scratch / SOURCE).write_bytes((folder / SOURCE).read_bytes())
        export(scratch.path, out / EXPORT)


def _training(before: Values, candidate: Candidate, verdict: Verdict) -> Values:
    """The run's own scores on the target came from labels in the shards, or are another site's."""
    old = verdict["old_sites"]
    counts = [own["count"] for own in old.values()]
    accuracies = {name: own["accuracy"] for name, own in old.items()}
    found = {key: value for key, value in before.items() if key not in ("sites", "old_sites")} | {
        "target": verdict["target"],
        "target_labels": verdict["labels"]["trained_on"],
        "target_accuracy": None,
        "validation_accuracy": float(np.average([*accuracies.values()], weights=counts))
        if old
        else None,
        "warnings": further_warnings(verdict),
    }
    if "sites" in verdict:
        found |= {"sites": dict.fromkeys(verdict["sites"]), "old_sites": accuracies}
    return found | ({"refit": candidate.name} if candidate.head else {})


def _for_the_card(verdict: Verdict) -> Values:
    measured = verdict["measured"]
    return {key: verdict[key] for key in _IN_THE_CARD if key in verdict} | {
        "measured": measured and measured[verdict["model"]]
    }


def _statistics(candidate: Candidate, sites: Flags) -> Statistics:
    """Only the predicted class mix depends on the classifier."""
    statistics, references = candidate.outputs.statistics, {}
    for name, reference in statistics.sites.items():
        own = candidate.predictions[sites.get(name, slice(None))]
        references[name] = reference._replace(
            predicted=np.bincount(own, minlength=len(reference.counts))
        )
    return replace(statistics, sites=references)

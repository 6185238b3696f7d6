"""The chosen candidate as an export, with its calibration and its verdict."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from msda_dist.adapting.candidates import Candidate
from msda_dist.adapting.folder import MODEL as EXPORT
from msda_dist.adapting.verdict import Verdict, further_warnings
from msda_dist.engine.refitting import install
from msda_dist.refitting.linear import factor_for
from msda_dist.runs.folder import MODEL, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving.exporting import describe, export
from msda_dist.serving.model import Model

_MOST_CONFIDENCE = 0.99
_WORTH_OF_THE_ESTIMATE = 10
"""It counts as this many labels."""
_IN_THE_CARD = "verdict", "usable", "candidate", "reasons", "estimate", "labels"


def calibration(candidate: Candidate, rows: np.ndarray, verdict: Verdict) -> float:
    """The factor on the logits that makes the mean confidence on the target its accuracy."""
    description = RunFolder(candidate.outputs.out / candidate.outputs.run).read(MODEL) or {}
    if description["architecture"].get("rebuilt_by"):  # Its logits are not one layer's.
        return 1
    accuracy = verdict["estimate"]["accuracy"]
    if measured := verdict["measured"]:
        value = measured[verdict["model"]]["accuracy"]["value"]
        accuracy = np.average(
            [accuracy, value], weights=[_WORTH_OF_THE_ESTIMATE, measured["labelled"]]
        )
    least = 0.02 + 1 / len(description["classes"])
    return factor_for(candidate.logits(rows), min(max(accuracy, least), _MOST_CONFIDENCE))


def export_candidate(candidate: Candidate, factor: float, verdict: Verdict) -> None:
    out = candidate.outputs.out
    model = Model(out / candidate.outputs.run, "cpu")
    description, measured = describe(model), verdict["measured"]
    description["training"] |= {"target_labels": verdict["labels"]["trained_on"]}
    # The run's own score came from labels in the shards, and is not this classifier's.
    description["training"] |= {"target_accuracy": None, "warnings": further_warnings(verdict)}
    description["verdict"] = {key: verdict[key] for key in _IN_THE_CARD} | {
        "measured": measured and {"labelled": measured["labelled"], **measured[verdict["model"]]},
        "is_calibrated": factor != 1,
    }
    if candidate.head:
        install(model.network, candidate.head, candidate.scale)
        description["training"] |= {"refit": candidate.name, "validation_accuracy": None}
    with torch.no_grad():
        for parameter in (
            model.network.get_submodule("classifier").parameters() if factor != 1 else ()
        ):
            parameter.mul_(factor)
    state = model.network.state_dict().items()
    weights = {
        n: t.contiguous() for n, t in state if n.partition(".")[0] in model.description.parts
    }
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as name:
        (folder := RunFolder(Path(name))).write(MODEL, description)
        (folder / WEIGHTS).write_bytes(save(weights))
        if (model.folder / SOURCE).exists():
            (folder / SOURCE).write_bytes((model.folder / SOURCE).read_bytes())
        export(folder.path, out / EXPORT)

"""The chosen candidate as an export, with its calibration, its statistics and its verdict."""

import copy
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save

from msda_dist.adapt import folder
from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.estimating import calibrated
from msda_dist.adapt.verdict import Verdict
from msda_dist.adapt.witnesses import Witnesses
from msda_dist.config.schema import Config
from msda_dist.job.model_files import stored_weights
from msda_dist.models.backbone import main_backbone
from msda_dist.runs.coverage import COVERAGE, Coverage
from msda_dist.runs.folder import MODEL, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.method_source import SOURCE
from msda_dist.serving.exporting import describe, export
from msda_dist.serving.model import Model
from msda_dist.settings import Values, updated
from msda_dist.stages.calibration import Calibration
from msda_dist.stages.statistics import FeatureStatistics

_SCRATCH = ".candidate-"
_IN_THE_CARD = (
    *("verdict", "status", "usable", "candidate", "reasons", "estimate", "labels", "sites"),
    *("held_out", "requirements", "thresholds", "distilled"),
)


def with_last_stages(
    candidate: Candidate, verdict: Verdict, config: Config, witnesses: Witnesses
) -> Candidate:
    """Every export ends with calibration, on the target's labels if enough, and its statistics."""
    if verdict.scores and verdict.measured and verdict.measured.is_enough:
        options = updated(config.stages.calibration, {"accuracy": verdict.scores.accuracy.value})
        candidate = candidate.then(Calibration(options))
    elif not verdict.is_pinned:
        candidate = calibrated(candidate, config, witnesses)
    return candidate.then(config.stages.build(FeatureStatistics.name))


def export_candidate(
    candidate: Candidate, verdict: Verdict, coverage: Coverage | None, out: Path
) -> None:
    stored = Model(candidate.run.path, "cpu")  # A copy, since other candidates share the network.
    network = copy.deepcopy(candidate.model.network).cpu() if verdict.distilled else stored.network
    network, description = candidate.model.merge_into(network), stored.description
    if candidate.model.head or verdict.distilled:
        backbone = main_backbone(network)
        description = replace(
            description,
            classes=candidate.run.data.splits.classes,
            architecture=network.architecture_,
            parts=network.inference_parts,
            features=backbone.width,
            normalisation=backbone.normalisation,
            rebuilt_by=None,
            needs_method=False,
        )
    record = describe(stored) | description.to_json()
    record.pop(COVERAGE, None)  # That was the run's.
    record |= {COVERAGE: coverage.model_dump()} if coverage else {}
    if folder.is_source_free(out):  # The new site's images may be read by other levels.
        of_new_site = RunFolder(out / folder.ADAPTED_RUN).read(MODEL) or {}
        record["preprocessing"] = of_new_site["preprocessing"]
    record["training"] = _training_record(record["training"], candidate, verdict)
    fields, is_scaled = verdict.to_json(), candidate.model.logit_scale != 1
    has_labels = bool(verdict.measured and verdict.measured.is_enough)
    record["verdict"] = {key: fields[key] for key in _IN_THE_CARD if key in fields} | {
        "measured": verdict.scores and verdict.scores.to_json(),
        "is_calibrated": is_scaled and has_labels,
        "is_calibrated_on_sources": is_scaled and not has_labels,
    }
    for left_by_a_kill in out.glob(f"{_SCRATCH}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=out) as place:
        scratch = RunFolder(Path(place))
        scratch.write(MODEL, record)
        (scratch / WEIGHTS).write_bytes(save(stored_weights(network)))
        assert candidate.model.statistics
        candidate.model.statistics.write(scratch / STATISTICS)
        if (stored.folder / SOURCE).exists():
            shutil.copyfile(stored.folder / SOURCE, scratch / SOURCE)
        export(scratch.path, out / folder.EXPORT)


def _training_record(of_run: Values, candidate: Candidate, verdict: Verdict) -> Values:
    """The run's scores on the target go: they came from labels in the shards, or another site."""
    record = {key: value for key, value in of_run.items() if key not in ("sites", "old_sites")} | {
        "target": candidate.run.data.splits.target.domain,
        "target_labels": verdict.labels_trained_on,
        "target_accuracy": None,
        "validation_accuracy": verdict.held_out and verdict.held_out.accuracy.value,
        "warnings": verdict.further_warnings,
    }
    if verdict.sites:
        record["sites"] = dict.fromkeys(verdict.sites)
        record["old_sites"] = {name: found.accuracy for name, found in verdict.old_sites.items()}
    return record | ({"refit": candidate.name} if candidate.model.head else {})

"""The steps of `msda adapt`. Each keeps its result, so that a rerun continues."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from msda_dist.adapting import folder as names
from msda_dist.adapting import sample
from msda_dist.adapting.autoconfig import describe
from msda_dist.adapting.evidence import Evidence, collect_evidence
from msda_dist.adapting.folder import ADAPTED, CANDIDATES, SOURCE_ONLY
from msda_dist.adapting.labelled_metrics import LabelledSample, choose_by_labels, measure
from msda_dist.adapting.preparing import Request, set_up
from msda_dist.adapting.report import further_warnings, summary, write_report
from msda_dist.adapting.target import Target
from msda_dist.adapting.verdict import Verdict, judge
from msda_dist.data.loading.splits import make_splits
from msda_dist.engine.world import rank_count
from msda_dist.errors import InputError
from msda_dist.job import training
from msda_dist.progress import ProgressBar
from msda_dist.runs.folder import MODEL, RECORD, RESULT, RunFolder
from msda_dist.serving.exporting import check_installed, export
from msda_dist.storage.files import locked


def adapt(
    request: Request, labels: Path | None, track: ProgressBar, say: Callable[[str], None]
) -> None:
    """`labels` is the filled-in sample, if that was saved under another name."""
    out = RunFolder(request.out)
    _check(request, labels)
    with locked(out.path, f"Another `msda adapt` is writing to {out.path}. Wait for it."):
        setup = set_up(request, track, say)
        for name, config in setup.configs.items():
            if not (out / name / RESULT).exists():
                (out / names.EVIDENCE).unlink(missing_ok=True)
                training.run(config)
        config = setup.configs[SOURCE_ONLY]
        if (evidence := Evidence.load(out / names.EVIDENCE)) is None:
            (evidence := collect_evidence(config, out.path)).save(out / names.EVIDENCE)
        splits = make_splits(setup.store, config.data, config.train.seed)
        target = Target(setup.store, splits)

        verdict: Verdict = judge(evidence, splits.classes) | {
            "measured": None,
            "target": target.name,
            "resemblance": dict(zip(splits.sources, evidence.resemblance.tolist(), strict=True)),
            "training": describe(setup.configs[ADAPTED]),
            "data_notes": setup.notes,
        }
        verdict |= _use_labels(out, labels, verdict, evidence, target)
        chosen = CANDIDATES.index(verdict["model"])
        _export(RunFolder(out / verdict["model"]), RunFolder(out / names.MODEL))
        target.write_predictions(
            out / names.PREDICTIONS, evidence.predictions[chosen], evidence.confidences[chosen]
        )
        page = write_report(out.path, verdict, evidence, target)
        out.write(names.VERDICT, verdict)
    say("\n".join(["", *summary(verdict), *(f"Warning: {w}" for w in further_warnings(verdict))]))
    say(f"The model is in {out / names.MODEL}, and the report is {page}")
    if not verdict["measured"]:
        say(f"To measure it, fill in the labels of {out / names.SAMPLE} and run this again.")


def _check(request: Request, labels: Path | None) -> None:
    if rank_count() > 1:
        raise InputError("`msda adapt` runs in one process. Start it without torchrun.")
    if not request.source.exists():
        raise InputError(f"{request.source} does not exist. Give the folder of all the domains.")
    if labels and not (request.out / names.SAMPLE_RECORD).exists():
        raise InputError(f"{request.out} has no sample yet. Run this without --labels first.")
    names.check_usable(request.out, request.source)
    check_installed()


def _use_labels(
    out: RunFolder, file: Path | None, verdict: Verdict, evidence: Evidence, target: Target
) -> Verdict:
    """Draw the sample, once. Return what its labels, if it has any, change in the verdict."""
    if (record := out.read(names.SAMPLE_RECORD)) is None:
        strata = sample.strata_of(evidence.predictions, CANDIDATES.index(verdict["model"]))
        record = {"rows": sample.draw(strata, len(target.classes)), "strata": strata.tolist()}
        out.write(names.SAMPLE_RECORD, record)
    rows = record["rows"]
    sample.write(out.path, target.files(rows), [target.paths[row] for row in rows])
    labels = sample.read_labels(file or out / names.SAMPLE, len(rows), target.classes)
    if not labels:
        if file:
            raise InputError(f"{file} has no labels. Fill in its column `label`.")
        return {}
    labelled = LabelledSample(np.array(record["strata"]), {rows[n]: c for n, c in labels.items()})
    measured = measure(labelled, evidence.predictions, target.classes)
    model, reasons = choose_by_labels(measured, verdict["model"])
    is_enough = 2 * len(labels) >= len(rows)
    if not is_enough:
        model, reasons = verdict["model"], verdict["reasons"]
        reasons = [*reasons, f"{len(labels)} labels of {len(rows)} are too few to settle it."]
    decided = {"verdict": model, "model": model} if is_enough else {}
    return decided | {"measured": measured, "reasons": reasons}


def _export(run: RunFolder, model: RunFolder) -> None:
    record, exported = run.read(RECORD), model.read(MODEL)
    if not (record and exported and exported.get("training", {}).get("run_id") == record["id"]):
        export(run.path, model.path)

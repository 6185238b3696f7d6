"""Studies for tests: their files, and their folders made without Ray."""

import json
import sys
from pathlib import Path

import yaml

from msda_dist.config.resolving import replaced
from msda_dist.job import training
from msda_dist.studies.folder import StudyFolder
from msda_dist.studies.results import StudyResults
from msda_dist.studies.tuning import plan_study
from tests.jobs import tiny


def write_spec(shards, path="spec.yaml", **keys):
    pairs = (word.split("=", 1) for word in tiny(shards))
    settings = {key: yaml.safe_load(value) for key, value in pairs}
    del settings["run.dir"], settings["data.target"]
    spec = {"format_version": 1, "targets": ["red"], "methods": ["source_only"]} | keys
    spec["settings"] = settings | keys.get("settings", {})
    Path(path).write_text(yaml.safe_dump(spec, sort_keys=False))
    return str(path)


def planned(spec, *words, out="study"):
    return plan_study(spec, words, StudyFolder(Path(out).resolve()))


def tune_command(spec, *words, out="study"):
    return [sys.executable, "-m", "msda_dist", "tune", spec, "--out", str(out), *words]


def findings_of(out="study"):
    folder = StudyFolder(Path(out).resolve())
    return StudyResults(folder, folder.read())


def trained(spec, *words, out="study"):
    """Each trial runs in this process."""
    planner, study = planned(spec, *words, out=out)
    (folder := StudyFolder(Path(out).resolve())).path.mkdir(exist_ok=True)
    folder.write_defaults(planner.defaults)
    folder.write(study)
    for _, _, trial in study.trials():
        training.run(replaced(planner.configs[trial.name], {"run.dir": str(folder.of(trial))}))
    return findings_of(out)


def invented(spec, outcome, *words):
    """`outcome(label, values, target, seed)` gives an accuracy and a score, "failed" or None."""
    planner, study = planned(spec, *words)
    (folder := StudyFolder(Path("study").resolve())).path.mkdir(exist_ok=True)
    folder.write_defaults(planner.defaults)
    folder.write(study)
    for row, candidate, trial in study.trials():
        (path := folder.of(trial)).mkdir(parents=True, exist_ok=True)
        found = outcome(row.label, candidate.values, trial.target, trial.seed)
        if found == "failed":
            (path / "failure.txt").write_text("It broke.")
        elif found:
            scores = {"infomax": found[1], "source_validation": found[1], "bnm": -found[1]}
            result = {"target": {"accuracy": found[0]}, "scores": scores}
            (path / "result.json").write_text(json.dumps({"format_version": 1} | result))
    return findings_of()

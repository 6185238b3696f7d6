"""Figures have a bounded number of parts, however many classes, sources or targets there are."""

import json
from pathlib import Path

import numpy as np
import pytest

from msda_dist.reports import method_figures, run_figures, study_figures, trial_figures
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.reader import RunReader
from msda_dist.runs.snapshots import Snapshot
from msda_dist.studies.folder import Candidate, Row, Study, StudyFolder, Trial
from msda_dist.studies.results import StudyResults


def write_log(folder, line):
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"step": step} | line) + "\n" for step in (1, 2))
    (folder / "metrics.jsonl").write_text("".join(lines))


def test_the_confusion_of_3450_classes_is_drawn_in_blocks():
    names = [f"class {number}" for number in range(3450)]
    classes = {name: {"predicted_as": {name: 3, "class 3449": 1}} for name in names[:-1]}
    RunFolder(Path()).write("result.json", {"target": {"classes": classes}})
    RunFolder(Path()).write("model.json", {"classes": names})
    (picture,) = run_figures.classes(RunReader(Path()), [])
    bars, matrix = picture.figure.axes
    shares = matrix.images[0].get_array()
    assert shares.shape == (384, 384) and "joins 9 classes" in picture.caption
    assert (shares[0, 0], shares[0, -1]) == pytest.approx((0.75, 0.25))
    assert len(bars.get_children()) < 20 and bars.dataLim.x1 == 0.75


def test_of_600_sources_the_most_and_the_least_weighted_are_drawn():
    names = [f"site {number:03}" for number in range(600)]
    means = {f"weights/mean/{name}": number / 300 for number, name in enumerate(names)}
    write_log(Path(), means | {"weights/variance": 1, "weights/effective_share": 1})
    rows = {"domains": np.arange(601), "scores/manager": np.arange(601.0)}
    snapshot = Snapshot(1, [*names, "target"], ["a"], rows)
    weights, preference = method_figures.source_weights(RunReader(Path()), [snapshot])
    drawn = [text.get_text() for text in weights.figure.axes[0].get_legend().get_texts()]
    assert drawn == [*names[:-6:-1], *names[4::-1]]
    assert len(preference.figure.axes[0].patches) == 30 and "Of the 600" in preference.caption


def test_a_study_of_600_targets_draws_a_dozen():
    trials = [Trial(name=f"site{number}", target=str(number), seed=0) for number in range(600)]
    candidate, folder = Candidate(values={}, trials=trials), StudyFolder(Path())
    row = Row(method="dann", variant=None, kind="grid", trains_on_target_labels=False)
    row.candidates.append(candidate)
    for trial in trials:
        write_log(folder.of(trial), {"target/sample_accuracy": 0.5})
    targets = [trial.target for trial in trials]
    study = Study.model_construct(select="auto", targets=targets, seeds=[0], rows=[row])
    arguments = StudyResults(folder, study), {"dann": row}, {target: target for target in targets}
    (picture,) = study_figures.over_training(*arguments)
    assert len(picture.figure.axes) == 12 and "first 12 of 600" in picture.caption
    (picture,) = trial_figures.all_trials(*arguments)
    (axes,) = picture.figure.axes
    assert len(axes.collections[0].get_segments()) == 600 and len(axes.get_children()) < 20

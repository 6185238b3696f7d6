"""What a study's figures draw, from logs that the tests invent."""

import json

import numpy as np
import pytest

from msda_dist.reports.study_figures import over_training, sensitivity
from msda_dist.reports.trial_figures import all_trials
from msda_dist.runs.folder import FAILURE, RunFolder
from tests.specs import findings_of, invented, write_spec

TARGETS = {"red": "R"}


def write_log(folder, accuracies):
    keys = "target/sample_accuracy", "loss/classification", "score/infomax"
    lines = ({"step": n} | dict.fromkeys(keys, value) for n, value in enumerate(accuracies, 1))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def band_at(axes, place):
    corners = axes.collections[-1].get_paths()[0].vertices
    return sorted(set(corners[corners[:, 0] == place, 1]))


def test_a_curve_is_the_mean_over_seeds_in_a_band_of_their_deviation(shards):
    results = invented(write_spec(shards, seeds=[0, 1, 2]), lambda *_: (0.5, 0.5))
    values = np.random.default_rng(0).random((3, 4))
    for (_, _, trial), accuracies in zip(results.study.trials(), values, strict=True):
        write_log(results.folder.of(trial), accuracies)
    (picture,) = over_training(findings_of(), {"Ours": results.study.rows[0]}, TARGETS)
    (axes,), (legend,) = picture.figure.axes, picture.figure.legends
    mean, deviation = 100 * values.mean(0), 100 * values.std(0, ddof=1)
    assert axes.lines[0].get_ydata() == pytest.approx(mean)
    assert band_at(axes, 3) == pytest.approx([mean[2] - deviation[2], mean[2] + deviation[2]])
    labels = axes.get_xlabel(), axes.get_ylabel(), axes.get_title(), legend.texts[0].get_text()
    assert labels == ("step", "target accuracy (%)", "R", "Ours")


def test_one_point_is_no_curve(shards):
    results = invented(write_spec(shards), lambda *_: (0.5, 0.5))
    for _, _, trial in results.study.trials():
        write_log(results.folder.of(trial), [0.5])
    assert not list(over_training(findings_of(), {"Ours": results.study.rows[0]}, TARGETS))


def test_sensitivity_has_the_papers_symbols_and_a_band(shards):
    keys = {"method.contrastive_weight": [0.3], "method.threshold": [0.5]}
    spec = write_spec(shards, methods=["cmsda"], sensitivity=keys, seeds=[0, 1])
    results = invented(spec, lambda _, values, target, seed: (0.5 + seed / 10, 0))
    (picture,) = sensitivity(results, {"cmsda": results.study.rows[0]})
    assert [axes.get_xlabel().split()[-1] for axes in picture.figure.axes] == ["λ₁", "τ"]
    assert band_at(picture.figure.axes[1], 0.5) == pytest.approx([55 - 50**0.5, 55 + 50**0.5])


def test_a_sweep_draws_every_trial_up_to_where_it_ended(shards):
    spec = write_spec(shards, grid={"optim.lr": [0.1, 0.2, 0.3]}, seeds=[0, 1])
    results = invented(
        spec, lambda _, values, *rest: (0.5, 0) if values["optim.lr"] < 0.2 else None
    )
    (row,) = results.study.rows
    row.candidates[1].stopped = True
    results.folder.write(results.study)
    for (_, _, trial), steps in zip(results.study.trials(), [6, 6, 3, 3, 2, 4], strict=True):
        write_log(results.folder.of(trial), [0.5] * steps)
    failure = {"kind": "diverged", "reason": "NaN."}
    RunFolder(results.folder.of(row.candidates[2].trials[0])).write(FAILURE, failure)
    results = findings_of()
    (picture,) = all_trials(results, {"source_only": results.study.rows[0]}, TARGETS)
    assert len(picture.figure.axes) == 3
    for axes in picture.figure.axes:
        ends = [path[-1, 0] for path in axes.collections[0].get_segments()]
        assert sorted(ends) == [2, 3, 3, 4, 6, 6] and axes.get_ylabel()
        assert {n.get_marker(): list(n.get_xdata()) for n in axes.lines} == {"x": [2], "s": [3, 3]}
    assert picture.figure.legends[0].texts[0].get_text() == "chosen: lr = 0.1"

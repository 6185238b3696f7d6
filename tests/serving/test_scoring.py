import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.runs.accuracy import all_scores
from tests.jobs import result_of, tiny, train


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 999), st.integers(1, 80), st.integers(6, 12))
def test_scores_equal_scikit_learns_and_a_slow_calibration_loop(seed, count, classes):
    random = np.random.default_rng(seed)
    rows, labels = random.dirichlet([0.3] * classes, count), random.integers(0, classes, count)
    every, guesses = range(classes), rows.argmax(1)
    found, error = all_scores(labels, np.argsort(-rows)[:, :5], rows.max(1), every), 0
    for low in np.arange(15) / 15:
        if (inside := (low < rows.max(1)) & (rows.max(1) <= low + 1 / 15 + 1e-12)).any():
            error += inside.mean() * abs(
                (guesses == labels)[inside].mean() - rows.max(1)[inside].mean()
            )
    expected = {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "mean_class_accuracy": metrics.balanced_accuracy_score(labels, guesses),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
        "top5_accuracy": metrics.top_k_accuracy_score(labels, rows, k=5, labels=every),
        "calibration_error": error,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["confusion"] == metrics.confusion_matrix(labels, guesses, labels=every).tolist()
    for row, of_class in zip(found["confusion"], found["classes"].values(), strict=True):
        assert of_class["predicted_as"] == {label: n for label, n in enumerate(row) if n}
    precisions = metrics.precision_score(labels, guesses, labels=every, average=None)
    assert [each["precision"] or 0 for each in found["classes"].values()] == pytest.approx(
        precisions
    )


def test_the_scores_of_ten_times_the_classes_take_ten_times_the_bytes():
    def size(classes):
        labels = np.arange(2 * classes) % classes
        top5, names = np.roll(labels, 1)[:, None], [f"{n:05}" for n in range(classes)]
        return len(json.dumps(all_scores(labels, top5, np.ones(len(labels)), names)))

    assert size(10_000) < 11 * size(1000)


def test_eval_repeats_the_runs_own_scores(run, capsys):
    assert main(["eval", str(run), "--json"]) == 0
    scores, result = json.loads(capsys.readouterr().out), result_of(run)
    for key in ("count", "accuracy", "mean_class_accuracy"):
        assert scores[key] == pytest.approx(result["target"][key])
    held_out = api.evaluate(run, domain="green", split="val")
    assert held_out.items() >= {"trained_on": 0, **result["validation"]["domains"]["green"]}.items()
    assert main(["eval", str(run), "data.target=green"]) == 0
    assert "trained on the labels of 40 of these images" in capsys.readouterr().out


def test_the_oracle_is_scored_on_what_it_never_saw(shards):
    train(tiny(shards, "method.name=oracle"))
    assert api.evaluate("run").items() >= {"count": 5, "trained_on": 0}.items()


def test_other_shards_are_matched_by_class_name(run, images):
    for old, new in {"cat": "zebra", "dog": "DOG", "eel": "Eel"}.items():
        shutil.copytree(images / "red" / old, Path("in/site/test", new))
    build_shards("in", "other")
    original, other = api.evaluate(run), api.evaluate(run, "other", "site", "test")
    assert other["unknown_classes"] == ["zebra"]
    cat, dog, eel = ([*row, 0] for row in original["confusion"])
    assert other["confusion"] == [[0] * 4, dog, eel, cat]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("data.split=test", "Choose from: train, all"),
        ("data.target=gren", "Did you mean 'green'"),
        ("data.taget=red", "Did you mean 'data.target'"),
    ],
)
def test_a_mistake_is_named(run, capsys, word, expected):
    assert main(["eval", str(run), word]) == 2
    assert expected in capsys.readouterr().err

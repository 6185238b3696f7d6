"""Abstaining to a stated error or workload."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy.stats import binomtest

from msda_dist import api
from msda_dist.cli import main
from msda_dist.errors import InputError
from msda_dist.runs.coverage import Coverage
from msda_dist.serving import image_model
from tests.adapt.labelling import rows_of
from tests.jobs import tiny, train


def answers(random, count):
    """Confidences, and mistakes that are as common as those say."""
    confidences = 1 - 0.5 * random.random(count) ** 3
    return confidences, random.random(count) > confidences


def test_the_error_holds_on_fresh_images_and_the_workload_is_the_stated_one():
    random, errors = np.random.default_rng(0), []
    fresh, is_wrong = answers(random, 100_000)
    for _ in range(40):
        coverage = Coverage.measure("target", fresh[:2000], *answers(random, 500), np.arange(500))
        threshold = coverage.points[coverage.percent_for(0.06, None)].threshold
        errors.append(is_wrong[fresh >= threshold].mean())
    assert np.mean(np.greater(errors, 0.06)) <= 0.1 and np.mean(errors) > 0.03
    threshold = coverage.points[coverage.percent_for(None, 0.29)].threshold
    assert (fresh[:2000] < threshold).mean() == pytest.approx(0.29, abs=0.001)
    with pytest.raises(InputError, match=r"with up to 5% reviewed\. The least is"):
        coverage.percent_for(0.06, 0.05)


@pytest.mark.parametrize("wrong", [0, 7])
def test_the_bound_is_clopper_and_pearsons_and_a_group_counts_once(wrong):
    is_wrong, sure = np.arange(50) < wrong, np.ones(50)
    expected = binomtest(wrong, 50, alternative="less").proportion_ci().high
    for copies in 1, 8:
        columns = (each.repeat(copies) for each in (sure, is_wrong, np.arange(50)))
        point = Coverage.measure("target", sure, *columns).points[0]
        assert (point.error, point.worst_error) == pytest.approx((wrong / 50, expected))


def test_the_command_the_api_and_the_server_abstain_alike_and_keep_the_guess(
    shards, images, capsys
):
    train(tiny(shards, "train.steps=30", "method.name=source_only", "data.validation=0.3"))
    folder = shutil.copytree(images / "red", Path("new"))
    (folder / "bad.png").write_text("no image")
    words = ["predict", "run", "new", "--out", "p.csv", "--max-review", "0.4", "--probabilities"]
    assert main([*words, "--review", "review.html"]) == 0
    assert "held-out images of the sources" in capsys.readouterr().out
    rows = [row for row in rows_of("p.csv") if row["path"] != "new/bad.png"]
    files, model = [Path(row["path"]) for row in rows], api.load_model("run")
    probabilities = [[float(row[f"p:{name}"]) for name in model.classes] for row in rows]
    np.testing.assert_allclose(probabilities, model.probabilities(files), atol=1e-5)
    assert [row["best_guess"] for row in rows] == [each.class_name for each in model.predict(files)]
    abstained = [row for row in rows if row["status"] == "abstained"]
    least_sure = sorted(rows, key=lambda row: float(row["confidence"]))[: len(abstained)]
    assert 9 <= len(abstained) <= 10 and all(row in abstained for row in least_sure)
    page = Path("review.html").read_text()
    assert [row for row in rows if f'"{row["path"]}"' in page] == abstained

    classes = [row["class"] for row in rows]
    assert [each.class_name for each in model.predict(files, max_review=0.4)] == classes
    table = pandas.DataFrame({"image": [file.read_bytes() for file in files]})
    served = image_model._load_pyfunc("run").predict(
        table, {"max_review": 0.4, "probabilities": True}
    )
    assert served["class"].tolist() == classes and served["best_guess"].all()
    np.testing.assert_allclose(served[[f"p:{n}" for n in model.classes]], probabilities, atol=1e-5)

    shutil.copy("p.csv", folder)  # A build must not take it for labels.
    assert main(["shards", "build", "new", "--out", "built", "--domain", "new"]) == 0
    for more, expected in (
        (["--max-error", "0.001"], "no threshold shows an error under 0.1%"),
        (["--abstain-below", "0.5"], "Give either"),
        (["--step", "30"], "it is a checkpoint"),
    ):
        assert main([*words, *more]) == 2 and expected in capsys.readouterr().err

"""A study's table and its choices, from results that the tests invent."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from msda_dist.cli import main
from msda_dist.errors import InputError
from msda_dist.methods import registry
from msda_dist.reports.formats import as_csv, as_latex, as_markdown
from msda_dist.reports.results_table import Layout
from msda_dist.reports.selection import correlation_and_regret
from msda_dist.reports.study_figures import sensitivity
from msda_dist.reports.study_table import study_table
from msda_dist.reports.text_tables import text_tables
from msda_dist.studies import tuning
from tests.specs import invented, planned, trained, write_spec

TARGETS = ["blue", "red"]
# By rate: accuracy, and then the score of each of two seeds. The mean score is best at 0.02.
BY_RATE = {0.01: (0.9, [0.8, 0.1]), 0.02: (0.7, [0.5, 0.6]), 0.03: (0.6, [0.1, 0.7])}


def cells(table):
    rows = csv.DictReader(io.StringIO(as_csv(table)))
    return {(row["method"], row["target"]): row for row in rows}


def by_rate(_, values, target, seed):
    accuracy, scores = BY_RATE[values["optim.lr"]]
    return accuracy, scores[seed]


def test_means_deviations_and_paired_intervals_are_scipys(shards):
    base, own = np.random.default_rng(0).uniform(0.4, 0.6, (2, 2, 4))
    own += [[0.3], [-0.2]]

    def outcome(label, _, target, seed):
        return (own if label == "dann" else base)[TARGETS.index(target), seed], 0

    spec = write_spec(shards, methods=["source_only", "dann"], targets=TARGETS, seeds=[0, 1, 2, 3])
    findings = invented(spec, outcome)
    found = cells(study_table(findings))
    columns = zip([*TARGETS, ""], [*own, own.mean(0)], [*base, base.mean(0)], strict=True)
    for target, ours, theirs in columns:
        interval = stats.ttest_rel(ours, theirs).confidence_interval()
        expected = 100 * np.array([ours.mean(), ours.std(ddof=1), *interval])
        cell = found["dann", target]
        numbers = [float(cell[key]) for key in ("mean", "std", "gain_low", "gain_high")]
        assert numbers == pytest.approx(expected, abs=1e-3)
        assert cell["negative_transfer"] == str(target == "red")
    other_way = cells(study_table(findings, Layout("dann")))["source_only", "red"]
    assert float(other_way["gain"]) == -float(found["dann", "red"]["gain"])


def test_the_names_of_a_study_file_reach_every_table_and_rerun_nothing(shards):
    keys = {"methods": ["source_only", "dann", "oracle"], "targets": TARGETS}
    before = invented(write_spec(shards, **keys), lambda *_: (0.5, 0)).study
    keys["row_names"] = {"oracle": "Ceiling", "source_only": "Base"}
    spec = write_spec(shards, column_names={"red": "R", "blue": "B"}, **keys)
    findings = invented(spec, lambda *_: None, "row_names.dann=Ours")
    assert findings.study.rows == before.rows
    results, gains = text_tables(study_table(findings, Layout(columns=["red=Rouge"])))
    assert results.rows[0] == gains.rows[0] == ["method", "Rouge", "B", "mean"]
    names = [row[0] for row in results.rows[1:]]
    assert names == ["Ceiling (trained on target labels)", "Base", "Ours"]
    assert "Did you mean 'dann'" in planned(spec, "row_names.dan=Ours")[0].notes[-1]
    with pytest.raises(InputError, match="row_names: two have the same name"):
        planned(spec, "row_names.dann=Base")


def test_a_missing_trial_leaves_a_hole_and_no_mean(shards):
    holes = {("dann", "red", 1): "failed", ("mme", "blue", 0): None, ("mme", "blue", 1): None}
    spec = write_spec(shards, methods=["dann", "mme"], targets=TARGETS, seeds=[0, 1])
    findings = invented(spec, lambda label, _, *rest: holes.get((label, *rest), (0.5, 0)))
    assert text_tables(study_table(findings))[0].rows[1:] == [
        ["dann", "50.0 ± 0.0", "failed (1 of 2 seeds)", "missing"],
        ["mme", "missing", "50.0 ± 0.0", "missing"],
    ]


@pytest.mark.parametrize(("rule", "rate"), [("infomax", 0.02), ("oracle", 0.01)])
def test_target_accuracy_chooses_only_when_asked_and_every_output_says_so(shards, rule, rate):
    spec = write_spec(shards, seeds=[0, 1], grid={"optim.lr": list(BY_RATE)}, select=rule)
    findings = invented(spec, by_rate)
    tuning.tune(*planned(spec), findings.folder, print)
    best, table = Path("study/best.yaml").read_text(), study_table(findings)
    assert yaml.safe_load(best)["optim"]["lr"] == rate
    assert table.rows[0].cells[0].mean == pytest.approx(100 * BY_RATE[rate][0])
    for text in (best, as_markdown(table), as_latex(table), as_csv(table)):
        assert ("oracle" in text.lower()) == (rule == "oracle")


def test_a_method_that_trains_on_target_labels_never_wins(shards):
    spec = write_spec(shards, methods=["oracle", "dann"])
    findings = invented(spec, lambda label, *_: (0.9, 0.9) if label == "oracle" else (0.5, 0.5))
    assert [row.label for row, _ in findings.ranking()] == ["dann"]
    assert "oracle (trained on target labels)" in as_markdown(study_table(findings))


def test_a_scores_rank_correlation_and_regret(shards):
    spec = write_spec(shards, seeds=[0, 1], grid={"optim.lr": list(BY_RATE)}, select="infomax")
    findings = invented(spec, by_rate)
    candidates = findings.study.rows[0].candidates
    assert correlation_and_regret(findings, candidates, "infomax", "red") == pytest.approx(
        (0.5, 20)
    )
    assert correlation_and_regret(findings, candidates, "bnm", "red") == pytest.approx((-0.5, 30))


def test_sensitivity_curves_show_every_point(shards):
    def outcome(_, values, *rest):
        return values["optim.momentum"] + values["optim.lr"], 0

    axes = {"optim.lr": [0.001, 0.04], "optim.momentum": [0.1, 0.5, 0.95]}
    findings = invented(write_spec(shards, sensitivity=axes), outcome)
    (picture,) = sensitivity(findings, {"source_only": findings.study.rows[0]})
    panels = picture.figure.axes
    assert list(panels[1].lines[0].get_ydata()) == pytest.approx([12, 52, 92, 97])
    for low, high in (each.get_ylim() for each in panels):
        assert low < 12 and high > 97


def test_latex_has_rules_display_names_a_label_and_the_best_in_bold(shards):
    accuracies = {"source_only": 0.5, "m3sda_beta": 0.7001, "cmss": 0.7, "oracle": 0.9}
    findings = invented(
        write_spec(shards, methods=list(accuracies)), lambda m, *_: (accuracies[m], 0)
    )
    lines = as_latex(study_table(findings)).splitlines()
    assert lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")] == [
        r"Source only & 50.0 \\",
        r"M$^3$SDA{-}$\beta$ & \textbf{70.0} \\",
        r"CMSS & \textbf{70.0} \\",
        r"Oracle (trained on target labels) & 90.0 \\",
    ]
    assert r"\label{tab:spec-results}" in "".join(lines)
    assert all("display_name" in vars(method) for method in registry().values())


@pytest.mark.parametrize("rule", ["infomax", "oracle"])
def test_a_table_without_candidates_claims_no_selection(shards, rule):
    table = study_table(invented(write_spec(shards, select=rule), lambda *_: (0.5, 0)))
    for text in as_markdown(table), as_latex(table), as_csv(table):
        assert "chosen" not in text and rule not in text.lower()


def test_a_study_warns_of_uneven_settings_and_its_tables_name_them(shards, capsys):
    own = {"dann": {"settings": {"data.source_batch": 6}}}
    spec = write_spec(shards, methods=["source_only", "dann", "cmsda"], per_method=own)
    reach, batch = planned(spec, "method.views=strong")[0].notes
    assert "method.views does not reach cmsda" in reach
    assert "data.source_batch, which is 12 for source_only, cmsda; 6 for dann" in batch
    assert not planned(write_spec(shards, "fair.yaml", methods=["dann", "cmsda"]))[0].notes

    table = study_table(trained(spec))
    results, *_, differences = text_tables(table)
    assert "Rows differ in data.source_batch." in results.caption
    assert differences.rows[1:] == [
        ["data.source_batch", "12", "source_only, cmsda"],
        ["data.source_batch", "6", "dann"],
    ]
    assert cells(table)["dann", "red"]["differs_in"] == "data.source_batch=6"
    capsys.readouterr()
    assert main(["results", "study"]) == 0
    assert capsys.readouterr().out.count("| data.source_batch") == 2

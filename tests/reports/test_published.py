"""Comparing with the papers, on records of runs at the papers' size that the tests invent."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.sources.descriptions import benchmarks
from msda_dist.methods import registry
from msda_dist.reports.formats import as_csv, as_latex, as_markdown
from msda_dist.reports.published import published
from msda_dist.reports.study_table import study_table
from msda_dist.reports.table import results_tables
from msda_dist.studies.folder import Candidate, Row, Study, StudyFolder, Trial
from msda_dist.studies.results import StudyResults
from tests.jobs import tiny, train
from tests.pictures import draw_domains
from tests.reports.records import finished

PACS = ["art_painting", "cartoon", "photo", "sketch"]
AS_IN_CMSS = "method.name=cmss", "run.as_in=cmss"
LEFT_OUT = "Published rows are left out"


def tables_of(**rows):
    return {table.name: table for table in results_tables(rows)}


def departures_of(*runs, paper="cmss"):
    return [row[:3] for row in tables_of(ours=runs)[f"departures-{paper}"].rows[1:]]


def test_a_run_of_the_papers_size_stands_beside_its_rows_with_the_difference():
    tables = tables_of(ours=[finished(*AS_IN_CMSS)])
    assert tables["results"].rows[1:] == [
        ["ours", "80.0"],
        ["source_only (published in CMSS)", "64.7 ± 1.5"],
        ["cmss (published in CMSS)", "82.0 ± 0.6"],
    ]
    assert tables["against-cmss"].rows[1:] == [["ours", "−2.0 from 82.0"]]
    assert tables["departures-cmss"].rows[1:] == [["seeds", "5", "1", "ours"]]
    caption = tables["departures-cmss"].caption
    assert all(f"{key}," in caption for key in ("optim.lr=0.001", "method.passes=separate"))
    assert "data.source_batch" not in caption and "method.score_bound" not in caption


@pytest.mark.parametrize("name", published())
def test_each_benchmarks_recipe_is_comparable_and_as_in_leaves_no_departure(name):
    printed = published()[name]
    assert sorted(printed.columns) == sorted([*benchmarks()[name].domains, "mean"])
    for paper, rows in printed.papers.items():
        assert {method.removesuffix("_reprinted") for method in rows} <= registry().keys()
        assert {len(cells) for cells in rows.values()} == {len(printed.columns)}
        words = f"method.name={paper}", f"run.as_in={paper}"
        seeds = range({"cmss": 5, "cmsda": 3}[paper] if printed.states_seeds else 1)
        runs = [finished(*words, recipe=name, target=printed.columns[0], seed=n) for n in seeds]
        tables = tables_of(ours=runs)
        assert list(tables) == ["results", f"against-{paper}", f"departures-{paper}"]
        assert departures_of(*runs, paper=paper) == [["none", "", ""]]
        assert ("2,000 images" in tables["results"].caption) == (name == "office-home")


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("data.image_size=96", "images of 96 px in place of 224"),
        ("model.backbone=resnet50", "the backbone resnet50 in place of resnet18"),
        ("model.backbone=resnet18d", "the backbone resnet18d in place of resnet18"),
        ("model.trainable_blocks=0", "model.trainable_blocks=0"),
        ("model.frozen=true", "model.frozen=true"),
        ("data.sources=photo,cartoon", "another set of sources"),
        ("data.validation=0.5", "50% of the sources held out"),
    ],
)
def test_a_run_of_another_size_gets_one_line_and_no_published_figure(word, reason):
    tables = tables_of(ours=[finished("method.name=dann", word)])
    assert tables["results"].caption.count(LEFT_OUT) and reason in tables["results"].caption
    assert tables["results"].rows[1:] == [["ours", "80.0"]] and list(tables) == [
        "results",
        "departures-cmss",
    ]


@pytest.mark.parametrize(
    ("words", "result", "departure"),
    [
        (["method.score_bound=1"], {}, ["method.score_bound", "null", "1"]),
        (["data.source_batch=48"], {}, ["data.source_batch", "32", "48"]),
        (["model.backbone=resnet18"], {}, ["model.backbone", "microsoft/resnet-18", "resnet18"]),
        (["model.pretrained=false"], {}, ["model.pretrained", "ImageNet's weights", "false"]),
        (["train.stages=calibration"], {}, ["train.stages", "none", "calibration"]),
        (["data.protocol=split"], {}, ["data.protocol", "whole", "split"]),
        (
            [],
            {"target_labels": 70, "scored": {"count": 3859}},
            ["target labels", "none", "70 in training"],
        ),
        (
            [],
            {"scored": {"count": 3928}},
            [
                "images",
                "the official copy",
                "sketch has 3,928 images, and should have 3,929",
            ],
        ),
    ],
)
def test_a_departure_is_listed_and_leaves_the_size_comparable(words, result, departure):
    run = finished(*AS_IN_CMSS, *words, **result)
    assert departures_of(run) == [departure, ["seeds", "5", "1"]]
    assert "against-cmss" in tables_of(ours=[run])


def test_a_method_that_the_benchmarks_paper_lacks_departs_from_its_own_paper():
    run = finished("method.name=cmsda", "method.threshold=0.8")
    assert ["method.threshold", "0.95", "0.8"] in departures_of(run, paper="cmsda")
    tables = tables_of(ours=[run])
    assert list(tables) == ["results", "departures-cmss", "departures-cmsda"]
    assert tables["results"].rows[-1] == ["cmss (published in CMSS)", "82.0 ± 0.6"]


def test_a_benchmarks_recipe_on_other_data_is_compared_with_nothing():
    run = finished("data.target=ward", "data.sources=clinic,lab")
    (table,) = results_tables({"ours": [run]})
    assert table.caption == "Target accuracy in percent, with seed 0."
    (mixed,) = results_tables({"ours": [run], "pacs": [finished()]})
    assert "only some runs are on PACS" in mixed.caption and len(mixed.rows) == 3


def test_results_gives_the_mean_only_over_all_targets(capsys):
    for target in PACS:
        finished("method.name=dann", target=target)
        assert main(["results"]) == 0
        assert ("−1.5 from 81.5" in capsys.readouterr().out) == (target == PACS[-1])


def test_a_real_run_on_a_wrong_copy_says_what_the_copy_lacks():
    draw_domains(Path("images"), dict.fromkeys(PACS, 14), benchmarks()["pacs"].classes)
    assert main(["shards", "build", "images", "--benchmark", "pacs", "--out", "pacs"]) == 0
    build_shards("images", "plain", size=16)
    words = "data.target=sketch", "method.name=source_only", "train.steps=1", "run.snapshots=0"
    train(tiny("pacs", *words))
    assert main(["report", "run"]) == 0
    page = Path("run/report.html").read_text()
    assert "<td>photo has 14 images, and should have 1,670</td>" in page
    assert LEFT_OUT in page and "other images than the official ones" in page
    assert "64.7" not in page.partition("Against the papers</h2>")[2].partition("<h2")[0]

    run = finished(shards=train(tiny("plain", *words, "run.dir=plain run"))["shards"])
    assert "stored at 16 px" in tables_of(ours=[run])["results"].caption
    assert "photo has 14 images, and should have 1,670" in [row[2] for row in departures_of(run)]


@pytest.mark.parametrize(
    ("fault", "is_slight"),
    [
        ("photo has 1,669 images, and should have 1,670", True),
        ("photo has 17 val images, and should have 171", False),
    ],
)
def test_the_warnings_of_an_earlier_release_still_count(fault, is_slight):
    copy = "This is not the official copy of pacs, so results will not match published ones"
    run = finished(*AS_IN_CMSS, warnings=[f"{copy}: {fault}. `msda shards download pacs` says…"])
    assert departures_of(run)[0] == ["images", "the official copy", fault]
    assert ("against-cmss" in tables_of(ours=[run])) == is_slight
    run = finished(warnings=["The shards hold images of at most 96 px, which are enlarged to…"])
    assert "stored at 96 px" in tables_of(ours=[run])["results"].caption


def study_of(*rows, select="auto"):
    """Each row is a method, and then a list of words for each of its candidates."""
    folder, planned = StudyFolder(Path("study")), []
    for method, *settings in rows:
        row = Row(method=method, variant=None, kind="grid", trains_on_target_labels=False)
        for number, words in enumerate(settings):
            trials = [Trial(name=f"{method}-{number}-{t}", target=t, seed=0) for t in PACS]
            row.candidates.append(Candidate(values={}, trials=trials))
            for trial in trials:
                finished(
                    f"method.name={method}", *words, target=trial.target, folder=folder.of(trial)
                )
        planned.append(row)
    fields = {"name": "pacs", "baseline": None, "labelled": True, "seeds": [0], "targets": PACS}
    return study_table(
        StudyResults(folder, Study.model_construct(select=select, rows=planned, **fields))
    )


def test_every_format_of_a_studys_table_has_the_comparison():
    table = study_of(("dann", [], ["optim.lr=0.1"]), ("cmss", []), select="oracle")
    for text in as_markdown(table), as_latex(table):
        assert "+5.4 from 74.6" in text and "chose the settings" in text and "unweighted" in text
    assert r"DANN (published in CMSS) & 81.9 $\pm$ 1.1" in as_latex(table)
    rows = {(r["method"], r["target"]): r for r in csv.DictReader(as_csv(table).splitlines())}
    assert float(rows["cmss", ""]["difference_from_cmss"]) == -9.5
    assert "method.updates: together (CMSS: in_turn)" in rows["cmss", ""]["departures"]
    assert rows["cmss (published in CMSS)", ""]["published_in"] == "CMSS"
    if shutil.which("pdflatex"):
        Path("table.tex").write_text(as_latex(table))
        subprocess.run(
            ["pdflatex", "-halt-on-error", "table"], stdin=subprocess.DEVNULL, check=True
        )


def test_one_small_row_keeps_the_published_rows_out_of_a_studys_table():
    table = study_of(("dann", []), ("cmss", ["data.image_size=96"]))
    assert [row.label for row in table.rows] == ["dann", "cmss"]
    text = as_markdown(table)
    assert "cmss ran with images of 96 px" in text and "from 74.6" in text and "82.0" not in text

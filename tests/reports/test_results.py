"""`msda results`: names, files and marks, on records of runs that the tests invent."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest
from scipy import stats

from msda_dist.cli import main
from msda_dist.runs.folder import FAILURE, RESULT
from tests.reports.records import finished

ACCURACIES = {
    "source_only": [60.0, 64.0, 62.0, 66.0],
    "dann": [59.0, 64.5, 60.0, 65.5],  # Its mean is below source_only's, by chance.
    "mcd": [50.0, 54.5, 51.5, 56.0],
    "cmsda": [70.0, 74.5, 71.0, 76.0],
    "cmss": [71.0, 73.0, 72.0, 74.5],
}


def record(method, seed, accuracy, *words, target="ward"):
    data = f"data.target={target}", "data.sources=clinic,lab"
    folder = Path("runs", f"{method}-{target}-{seed}{''.join(words)}")
    scored = {"accuracy": accuracy / 100, "labelled": 1000}
    return finished(f"method.name={method}", *data, *words, seed=seed, folder=folder, scored=scored)


@pytest.fixture
def runs():
    for method, accuracies in ACCURACIES.items():
        for seed, accuracy in enumerate(accuracies):
            record(method, seed, accuracy)


def read(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def main_table(*options):
    assert main(["results", "--out", "out", *options]) == 0
    lines = Path("out/tables/results.md").read_text().splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:])
    return lines[0], [header, *body]


def test_ties_share_the_bold_and_only_a_significant_loss_has_an_arrow(runs):
    caption, rows = main_table()
    assert dict(rows[1:]) == {
        "source_only": "63.0 ± 2.6",
        "dann": "62.2 ± 3.2",
        "mcd": "53.0 ± 2.7 ↓",
        "cmsda": "**72.9 ± 2.8**",
        "cmss": "**72.6 ± 1.5**",
    }
    assert "Holm's correction for the 10 pairs" in caption
    _, *tests = read("out/tables/tests.csv")
    for _, first, second, _, _, p_value, _, _ in tests:
        expected = stats.ttest_rel(ACCURACIES[first], ACCURACIES[second]).pvalue
        assert float(p_value) == pytest.approx(expected)
    *_, p_value, p_holm, _ = min(tests, key=lambda test: float(test[5]))
    assert len(tests) == 10 and float(p_holm) == pytest.approx(10 * float(p_value))


def test_one_seed_is_no_evidence():
    for method in "source_only", "mcd":
        record(method, 0, ACCURACIES[method][0])
    caption, rows = main_table()
    assert dict(rows[1:]) == {"source_only": "**60.0**", "mcd": "50.0"} and "untested" in caption


def test_in_a_csv_file_figures_are_numbers_and_names_are_text():
    record("source_only", 0, 60.0)
    record("mcd", 0, 52.5, "optim.lr=0.00003")
    record("cmss", 0, 61.5)
    main_table("--row=source_only=007", "--row=mcd=-1", "--row=cmss=1.10", "--column=ward=0.50")
    header = ["method", "'0.50"]
    expected = [header, ["'007", "60.0"], ["'-1", "52.5"], ["'1.10", "61.5"]]
    assert read("out/tables/results.csv") == expected
    assert read("out/tables/gains.csv") == [header, ["'-1", "-7.5"], ["'1.10", "1.5"]]
    rates = [value for key, value, _ in read("out/tables/differences.csv") if key == "optim.lr"]
    assert len(rates) == 2 and min(map(float, rates)) == 0.00003


def test_names_order_and_choose_rows_and_columns():
    for target, base in ("a", 50), ("b", 70):
        for gain, method in enumerate(["source_only", "dann", "cmss"]):
            record(method, 0, base + gain, target=target)
        record("dann", 0, base - 1, "optim.lr=0.5", target=target)
    names = "--row=cmss=τ = 0.9", "--row=dann (optim.lr=0.5)=Fast", "--row=source_only-a-0=Base"
    columns = "--column=b=B", "--column=a", "--column=mean=Avg."
    assert main_table(*names, *columns)[1] == [
        ["method", "B", "a", "Avg."],
        ["τ = 0.9", "**72.0**", "**52.0**", "**62.0**"],
        ["dann", "71.0", "51.0", "61.0"],
        ["Fast", "69.0", "49.0", "59.0"],
        ["Base", "70.0", "50.0", "60.0"],
    ]
    assert "Gain over Base" in Path("out/tables/gains.tex").read_text()
    assert read("out/table.csv")[1][:2] == ["cmss", "b"]
    caption, rows = main_table("--row=dann", "--row=cmss", "--only")
    assert [row[0] for row in rows[1:]] == ["dann", "cmss"] and "2 of 4 rows" in caption
    assert not list(Path("out/tables").glob("gains.*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--row", "cmsa=Ours"], "Unknown row 'cmsa'. Did you mean"),
        (["--column", "wart=W"], "Did you mean 'ward'?"),
        (["--row", "cmss=dann"], "Two rows would be called 'dann'"),
        (["--only"], "Name some with --row"),
        (["--baseline", "dann", "--row", "cmss", "--only"], "--baseline: Unknown row"),
    ],
)
def test_a_wrong_name_is_refused(capsys, options, message):
    for method in "dann", "cmss":
        record(method, 0, 50)
    assert main(["results", *options]) == 2 and message in capsys.readouterr().err


def test_a_stopped_seed_leaves_no_mean_of_the_others_and_an_absent_one_is_counted(runs):
    stopped = Path("runs/cmsda-ward-1")
    (stopped / RESULT).unlink()
    (stopped / FAILURE).write_text('{"format_version": 1, "kind": "diverged", "reason": "NaN."}')
    shutil.rmtree("runs/cmss-ward-3")
    rows = dict(main_table()[1])
    assert rows["cmsda"] == "diverged (1 of 4 seeds)"
    assert rows["cmss"] == "**72.0 ± 1.0 (3 seeds)**"


def test_a_table_that_the_user_edited_or_wrote_is_kept(runs, capsys):
    main_table()
    Path("out/tables/mine.tex").write_text("mine")
    Path("out/tables/gains.tex").write_text("edited")
    assert main(["results", "--out", "out"]) == 2 and "--overwrite" in capsys.readouterr().err
    assert Path("out/tables/gains.tex").read_text() == "edited"
    main_table("--overwrite")
    assert Path("out/tables/mine.tex").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdflatex and pdftotext")
def test_the_files_of_a_wide_and_long_table_fit_in_one_paper():
    for target in "abcdef":
        for rate in range(1, 11):
            for seed in 0, 1:
                record("dann", seed, 50 + rate + rate * seed / 7, f"optim.lr={rate}", target=target)
    main_table("--row", "dann=L_ce + λ₁·L_iscl", "--baseline", "dann")
    inputs = "".join(rf"\input{{{path}}}" for path in sorted(Path("out/tables").glob("*.tex")))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(rf"{start}{inputs}\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], stdin=subprocess.DEVNULL)
    assert not any(fault in log for fault in (b"Overfull", b"too large", b"multiply defined"))
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert text.count("(p ") == 45 * 7 and "λ1" in text.replace(" ", "")

"""Reports of real runs, whose domains and classes have awkward names."""

import base64
import csv
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from selenium import webdriver

from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words
from msda_dist.data.building.pipeline import build_shards
from msda_dist.errors import Paused
from msda_dist.job import training
from tests.jobs import tiny, train
from tests.pictures import draw_domains
from tests.specs import trained, write_spec

TARGET = "=R&D <img src=x onerror=alert(1)> 50%_$a^{2$|#~ é"
CLASSES = "$\\frac$", "<b>_x", "猫"
VARIANT = "[a] *b* \\end{table}"
EVERY_RUN = {"training", "classes", "tsne-by-domain", "tsne-by-class", "class-separation"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    draw_domains(folder / "images", {"blue": 18, "$x^$": 18, TARGET: 18}, CLASSES)
    build_shards(folder / "images", folder / "shards")
    own = {
        "cmsda": {"sensitivity": {"method.threshold": [0.4, 0.95]}},
        "source_only": {"variants": {VARIANT: {"optim.lr": 0.001}}},
    }
    keys = {"methods": ["source_only", "iwan", "cmss", "cmsda"], "per_method": own}
    spec = write_spec(folder / "shards", folder / "spec.yaml", targets=[TARGET], **keys)
    trained(spec, "run.snapshots=2", out=folder / "study")
    assert main(["report", str(folder / "study")]) == 0
    return folder / "study"


def figures(folder):
    drawn, printable = (Path(folder, "figures").glob(f"*.{kind}") for kind in ("png", "pdf"))
    names = {path.stem for path in drawn}
    assert names == {path.stem for path in printable}
    return names


def test_a_study_has_the_papers_comparisons(study):
    expected = {"accuracy", "weight-variance", "class-separation"}
    assert figures(study) == expected | {"sensitivity-5", "confident-share-5", "trials", "trials-5"}
    page = (study / "report.html").read_text()
    svg = base64.b64decode(re.search(r'id="weight-variance">\s*<img src=".*?,(.*?)"', page)[1])
    assert b">IWAN<" in svg and b">CMSS<" in svg


def test_a_cmss_run_has_its_papers_analyses(study):
    (run,) = study.glob("trials/cmss-*")
    assert main(["report", str(run)]) == 0
    assert figures(run) == EVERY_RUN | {
        "heat-maps",
        "weights",
        "domain-preference",
        "ranked-images",
    }


def test_a_threshold_that_is_no_number_is_drawn(shards):
    grid = {"method.threshold": ["adaptive", 0.5]}
    trained(write_spec(shards, methods=["cmsda_plus"], grid=grid), "run.snapshots=1")
    assert main(["report", "study"]) == 0
    assert {"sensitivity-1", "confident-share-1"} <= figures("study")
    train(tiny(shards, "method.name=cmsda_plus", "run.snapshots=1"))
    assert main(["report", "run"]) == 0
    assert "Since τ moves" in Path("run/report.html").read_text()


def test_an_unfinished_cmsda_run_without_target_labels_has_a_report(images):
    shutil.copytree(images, "images")
    for number, path in enumerate(list(Path("images/red").glob("*/*"))):
        path.rename(f"images/red/{number}.png")
    build_shards(Path("images"), Path("shards"))
    with suppress(Paused):
        training.run(config_from_words(tiny("shards", "method.name=cmsda", "run.snapshots=3")), 2)
    assert main(["report", "run"]) == 0
    assert figures("run") == EVERY_RUN | {"pseudo-labels"}
    page = Path("run/report.html").read_text()
    assert "it has logged step 2 of 6" in page and "label-free scores are on the snap" in page


def test_a_run_without_snapshots_has_a_report_and_another_folder_a_message(shards, capsys):
    train(tiny(shards, "run.snapshots=0", "method.name=source_only"))
    assert main(["report", "run"]) == 0 and figures("run") == {"training", "classes"}
    assert "label-free scores are on the snap" not in Path("run/report.html").read_text()
    assert main(["report", "."]) == 2 and "neither a run nor a study" in capsys.readouterr().err


def test_names_stay_text_in_markdown_and_csv(study):
    tokens = MarkdownIt("js-default", {"html": True}).parse((study / "table.md").read_text())
    parts = [child for token in tokens for child in token.children or ()]
    assert {part.type for part in parts} <= {"text", "strong_open", "strong_close"}
    assert {TARGET, f"source_only: {VARIANT}"} <= {part.content for part in parts}
    with (study / "table.csv").open(encoding="utf-8", newline="") as file:
        assert {row["target"] for row in csv.DictReader(file)} == {f"'{TARGET}", ""}


@pytest.mark.skipif(
    not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs pdflatex and pdftotext"
)
@pytest.mark.parametrize("name", ["table", "paper", "booktabs"])
def test_the_latex_compiles_alone_and_inside_a_paper(study, name):
    shutil.copy(study / "table.tex", "table.tex")
    paper = r"\documentclass{article}\begin{document}\input{table}Afterwards\end{document}"
    Path("paper.tex").write_text(paper)
    Path("booktabs.tex").write_text(paper.replace("{article}", r"{article}\usepackage{booktabs}"))
    subprocess.run(["pdflatex", "-halt-on-error", name], stdin=subprocess.DEVNULL, check=True)
    text = subprocess.check_output(["pdftotext", f"{name}.pdf", "-"], text=True)
    assert "=R&D <img src=x onerror=alert(1)> 50%" in text and "\\end{table}" in text
    assert ("Afterwards" in text) == (name != "table")


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_in_a_browser_the_page_alone_shows_its_figures_and_names_as_text(study):
    page = Path(shutil.copy(study / "report.html", ".")).resolve()
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        browser.get(page.as_uri())
        widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
        assert len(widths) == len(figures(study)) and min(widths) > 300
        header, first, *_ = browser.find_element("tag name", "table").text.splitlines()
        assert header == f"method {TARGET}" and re.fullmatch(
            r"source_only \d+\.\d \(collapsed\)", first
        )
        assert not browser.get_log("browser")

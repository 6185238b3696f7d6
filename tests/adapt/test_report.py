"""The report and the closing lines, for made-up answers of a model on made-up sites."""

import re
import shlex
import shutil
from dataclasses import replace
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from selenium import webdriver

from msda_dist.adapt.answers import Answers
from msda_dist.adapt.by_group import GroupResult
from msda_dist.adapt.decision import Rehearsal, TrialScore
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.outcome import Background, Outcome
from msda_dist.adapt.preparing import Request
from msda_dist.adapt.ranking import rankings
from msda_dist.adapt.report import report
from msda_dist.adapt.requirements import Requirement
from msda_dist.adapt.scores import Interval, score_all
from msda_dist.adapt.status import Finding
from msda_dist.adapt.verdict import (
    Concern,
    Estimate,
    Measured,
    Signs,
    Verdict,
)
from msda_dist.cli import parse

HOSTILE = ["<img src=x onerror=alert(1)> {{ 7 * 7 }}", "W" * 200, "\u202eevil\x1b[2J\n猫 it's"]
TRIALS = [
    TrialScore("frozen", "Regression on frozen features.", Interval(0.55, 0.5, 0.6), False, True),
    TrialScore("cmsda", "ResNet-18, fine-tuned with CMSDA.", Interval(0.72, 0.66, 0.78), True),
    TrialScore("also_ran", "ResNet-18, fine-tuned alone.", Interval(0.6, 0.5, 0.7)),
]


def outcome_of(classes, answers=None, status="needs_labels", labelled=0, each=20, **fields):
    """Image n has class n modulo their number. `answers` maps a class to what the model says."""
    truth = np.arange(each * len(classes)) % len(classes)
    predictions = np.array([(answers or {}).get(label, label) for label in truth])
    measured = None
    if labelled:
        known, said = truth[:labelled], predictions[:labelled]
        ranked = rankings(np.eye(len(classes))[said], known, np.ones(labelled), classes)
        scores = {"cmsda": score_all(known, said, classes)}
        measured = Measured(labelled >= 30, scores, "cmsda", "cmsda", False, None, ranked)
    findings = [Finding(status, f"The model calls too many images '{classes[0]}'. " * 4)]
    signs, estimate = Signs(*[0.5] * 8), Estimate(0.7, 0.5, 0.9)
    verdict = Verdict("cmsda", ["It won."], findings, [], estimate, signs, measured=measured)
    target = SimpleNamespace(
        name="new",
        classes=classes,
        unseen=np.ones(len(truth), bool),
        images=SimpleNamespace(
            paths=[f"new/{row}.png" for row in range(len(truth))], contents=np.arange(len(truth))
        ),
        sample=SimpleNamespace(present=[(None, row) for row in range(min(40, len(truth)))]),
        thumbnails=lambda rows: np.full((len(rows), 8, 8, 3), 128, np.uint8),
    )
    Path("out").mkdir(exist_ok=True)
    return Outcome(
        Request(Path("my images"), "new", Path("out"), {}),
        7.3,
        replace(verdict, **fields),
        Background("new", "Backbone: any.", [], "", {"adapted": 0.9}),
        target,
        Labels(dict(enumerate(truth[:labelled].tolist())), set(), 0),
        predictions,
        predictions,
        np.linspace(0.3, 1, len(truth)),
        np.full(len(classes), 1 / len(classes)),
    )


def written(outcome):
    said = []
    report(outcome, said.append)
    return Path("out/report.html").read_text(), "\n".join(said)


def weak(outcome):
    return {sign.name: sign.text for sign in Answers.of(outcome).classes if sign.is_weak}


def test_labels_name_the_class_that_is_missed_and_the_one_that_it_is_taken_for():
    found = weak(outcome_of(list("abcd"), {2: 0}, labelled=40))
    assert list(found.items()) == [
        ("c", "recall 0% (0% to 31%)"),
        ("a", "precision 50% (27% to 73%)"),
    ]
    assert not weak(outcome_of(list("abcd"), labelled=40))


def test_a_required_figure_is_the_bar_of_its_class():
    lenient = [Requirement.parse("precision:a=0.4")]
    assert list(weak(outcome_of(list("abcd"), {2: 0}, labelled=40, requirements=lenient))) == ["c"]


def test_without_labels_weak_classes_come_from_the_rehearsal_and_the_shares():
    recall = {"a": Interval(0.9, 0.8, 1), "b": Interval(0.4, 0.3, 0.5), "c": None}
    rehearsal = Rehearsal("paris", 80, TRIALS, {}, [], recall=recall)
    outcome = outcome_of(list("abcd"), {2: 3}, rehearsal=rehearsal)
    assert list(weak(outcome).items()) == [
        ("c", "0 found, 20 expected"),
        ("b", "recall 40% in rehearsal"),
    ]
    assert "2 of 4 may be weak" in Answers.of(outcome).about_classes
    assert not weak(outcome_of(list("abcd"), {2: 3}, each=2)), "Two images prove nothing."
    assert Answers.of(outcome_of(list("abcd"))).about_classes.startswith("Unknown")


def test_a_few_labels_do_not_hide_the_classes_that_have_none():
    outcome = outcome_of(list("abcd"), {2: 3}, labelled=2)
    assert list(weak(outcome)) == ["c"]
    assert "No label yet for 2." in Answers.of(outcome).about_classes


@pytest.mark.parametrize(
    ("status", "labelled", "warning", "minutes", "more", "words"),
    [
        ("needs_labels", 0, None, None, 0, "Label 40 image(s)"),
        ("needs_labels", 25, None, None, 0, "Label 15 image(s)"),
        ("not_usable", 40, None, None, 20, "most worth labelling"),
        ("not_usable", 40, "labels_do_not_help", None, 0, "will not help"),
        ("needs_labels", 60, None, None, 0, "Add more of this site's images"),
        ("not_usable", 0, "undertrained", 15, 0, "twice the time"),
        ("ready", 40, "short_of_time", 15, 0, "twice the time"),
    ],
)
def test_the_next_command_fits_the_verdict(status, labelled, warning, minutes, more, words):
    warnings = [Concern(warning, "So.")] if warning else []
    page, said = written(outcome_of(list("abc"), {}, status, labelled, warnings=warnings))
    command = unescape(re.search('class="command">(.*?)<', page)[1])
    typed = parse(shlex.split(command)[1:])
    assert (typed.minutes, typed.more, typed.target) == (minutes, more, "new")
    assert (typed.folder, typed.out) == (str(Path.cwd() / "my images"), str(Path.cwd() / "out"))
    assert re.search(f"Next: .*{re.escape(words)}.*\n  {re.escape(command)}(\n|$)", said)


def test_a_ready_model_is_to_predict_on_a_folder_that_exists():
    outcome = outcome_of(list("abc"), status="ready", labelled=40)
    for folder in "out/sample", "my images/new":
        Path(folder).mkdir(parents=True)
        (step,) = Answers.of(outcome).steps
        model, images = (str(Path.cwd() / name) for name in ("out/model", folder))
        assert shlex.split(step.command)[:4] == ["msda", "predict", model, images]


def test_the_mistakes_are_those_of_a_model_that_had_not_learnt_them_and_all_are_listed():
    outcome = outcome_of(list("abc"), {1: 2}, labelled=450, each=200)
    outcome.target.unseen[1] = False
    page, _ = written(replace(outcome, predictions=np.arange(600) % 3))
    section = page[page.index(">Mistakes</h2>") : page.index(">Reasons</h2>")]
    assert set(map(int, re.findall(r"new/(\d+)\.png", section))) == set(range(4, 450, 3))
    assert "149 of your 449 labelled images" in section


def test_the_page_says_why_the_accuracy_is_not_the_share_of_right_labels():
    outcome = outcome_of(list("abcd"), {2: 0}, labelled=40)
    assert "weighted to stand" not in written(outcome)[0]
    labels = Labels({row: row % 4 for row in range(40) if row % 8 != 0}, set(), 0)
    assert "Its accuracy is 75% and not 71%" in written(replace(outcome, labels=labels))[0]


def test_the_page_says_why_the_highest_trial_was_not_chosen():
    for trials in TRIALS, [replace(t, is_chosen=t.is_baseline) for t in TRIALS]:
        page, _ = written(outcome_of(list("ab"), rehearsal=Rehearsal(None, 80, trials, {}, [])))
        assert ("does not decide alone" in page) == (trials is not TRIALS)


def test_the_trials_are_ranked_on_the_page_and_summed_up_on_the_console():
    rehearsal = Rehearsal(None, 80, TRIALS, {"flips": False}, ["A note."])
    page, said = written(outcome_of(HOSTILE, {2: 0}, rehearsal=rehearsal))
    assert re.findall(r"<bdi>(\w+)</bdi>(?: <mark>(\w+))?", page)[:3] == [
        ("cmsda", "chosen"),
        ("also_ran", ""),
        ("frozen", "baseline"),
    ]
    assert "without flips" in page and "A note." in page
    assert "`cmsda` (chosen) 72% (66% to 78%); `frozen` (baseline) 55% (50% to 60%)." in said
    assert all("cannot show a change of site" in text for text in (page, said))
    assert "evil" in said and not {"\x1b", "\u202e"} & set(page + said)
    assert "Trials" not in written(outcome_of(HOSTILE))[0]


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


LAYOUT = """
const parts = [...document.body.querySelectorAll("*")];
return {
  width: document.documentElement.scrollWidth,
  answersEnd: document.querySelector(".command").getBoundingClientRect().bottom,
  smallestText: Math.min(...new Set(parts.map((e) => parseFloat(getComputedStyle(e).fontSize)))),
  clipped: [...document.querySelectorAll("figure, table, tbody, th, td")].filter(
    (e) => e.scrollHeight > e.clientHeight + 2 || e.scrollWidth > e.clientWidth + 2).length,
  brokenImages: [...document.images].filter((image) => !image.naturalWidth).length,
  names: [...document.querySelectorAll("bdi")].map((e) => e.textContent),
}
"""


def crowded(count, labelled):
    """The longest answers: hostile names that are all weak, and paths of 50 characters."""
    classes = [*HOSTILE, *(f"class {number}" for number in range(count))][:count]
    group = GroupResult("G" * 99, 9, {classes[0]: 1.0}, 3, Interval(0.3, 0, 0.9), {})
    outcome = outcome_of(
        classes,
        {0: 1, 2: 1},
        labelled=labelled,
        each=8 if count > 99 else 30,
        rehearsal=Rehearsal(HOSTILE[1], 80, TRIALS, {"flips": True}, []),
        groups=[group] * 40,
    )
    home = Path("/home/an.engineer/projects/inspection/2026")
    request = replace(outcome.request, folder=home / "images", out=home / "results")
    answers = SimpleNamespace(next_command=request.next_command, out=Path("out"))
    return replace(outcome, request=answers)


@pytest.mark.parametrize(("count", "labelled"), [(2, 30), (5, 30), (31, 0), (345, 400)])
def test_the_answers_fit_the_first_screen_and_nothing_is_cut_off(browser, count, labelled):
    outcome = crowded(count, labelled)
    written(outcome)
    browser.get(Path("out/report.html").absolute().as_uri())
    for width, height in (360, 640), (390, 844), (1280, 720):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        found = browser.execute_script(LAYOUT)
        assert found["width"] <= width and found["answersEnd"] <= height
        assert found["smallestText"] >= 12 and not found["clipped"] + found["brokenImages"]
    assert set(outcome.target.classes) - {HOSTILE[2]} <= set(found["names"])
    assert not browser.get_log("browser")

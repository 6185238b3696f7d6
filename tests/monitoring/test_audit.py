"""The audit finds faults that were planted, and leaves sound data alone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait
from sklearn.preprocessing import normalize

from msda_dist.cli import main
from msda_dist.monitoring.label_errors import LIKELY, check_labels
from msda_dist.monitoring.outliers import flatness, outlier_scores
from tests.adapt.labelling import rows_of, write_table
from tests.pictures import contents, draw_domains, stored

QUICK = "--backbone", "small_cnn", "--size", "16"
ODD = '=1+1 <b>"猫"'


def gaussians(seed, classes=5, count=600, noise=0.3):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return normalize(np.eye(16)[labels] + noise * random.normal(size=(count, 16))), labels


@pytest.mark.parametrize("seed", range(3))
def test_moved_labels_come_first_with_their_true_class_and_a_chance_that_holds(seed):
    features, truth = gaussians(seed)
    labels = truth.copy()
    labels[:60] = (truth[:60] + 1 + np.arange(60) % 4) % 5
    found = check_labels(features, labels, np.arange(600))
    top = np.argsort(-found.chances)[:60]
    assert (top < 60).mean() > 0.85 and (found.suggestions[:60] == truth[:60]).mean() > 0.9
    assert found.chances.sum() == pytest.approx(60, abs=12)


@pytest.mark.parametrize("noise", [0.1, 0.3, 3])
def test_right_labels_are_not_doubted_however_much_the_classes_overlap(noise):
    features, labels = gaussians(0, noise=noise)
    assert (check_labels(features, labels, np.arange(600)).chances >= LIKELY).mean() < 0.01


def test_the_frames_of_a_video_cannot_vouch_for_each_other():
    features, labels = gaussians(0, count=300, noise=0.15)
    frames = normalize(np.eye(16)[0] + 0.7 * np.eye(16)[9] + 0.01 * features[:20])
    arguments = np.vstack([features, frames]), np.array([*labels, *[1] * 20])
    alone = check_labels(*arguments, np.arange(320))
    as_one = check_labels(*arguments, np.arange(320).clip(max=300))
    assert (alone.suggestions[300:] == 1).all() and (as_one.suggestions[300:] == 0).all()
    assert as_one.chances[300:].min() > max(
        as_one.chances[:300].max(), 10 * alone.chances[300:].max()
    )


@pytest.mark.parametrize("labels", [[], [3], [0] * 20, [0] * 20 + [7], [0, 1] * 2, range(30)])
def test_too_few_labels_of_a_class_are_never_doubted(labels):
    labels = np.array(labels, int)
    features = np.random.default_rng(0).normal(size=(len(labels), 4))
    assert check_labels(features, labels, np.arange(len(labels))).chances.max(initial=0) < LIKELY


def test_a_batch_of_strangers_a_mask_and_a_blank_frame_are_odd_and_nothing_else():
    random, features = np.random.default_rng(0), gaussians(0, count=400, noise=0.1)[0]
    features[:10] = normalize(np.eye(16)[12] + 0.01 * random.normal(size=(10, 16)))
    pictures = random.integers(0, 256, (400, 16, 16, 3), np.uint8)
    pictures[10], pictures[11] = 255 * np.tri(16, dtype=np.uint8)[..., None], 30
    scores = outlier_scores(features, flatness(pictures))
    assert np.flatnonzero(scores > LIKELY).tolist() == list(range(12))


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A moved image, one that is also in another domain as a JPEG, and a blank frame."""
    home = tmp_path_factory.mktemp("audit")
    folder = draw_domains(home / "in", {"blue": 60, "green": 60}, ("cat", "dog", ODD))
    for file in folder.glob("*/*/*"):
        Image.open(file).resize((64, 64), Image.Resampling.BICUBIC).save(file)
    (folder / "blue" / ODD / "2.png").rename(folder / "blue/dog/2.png")
    Image.open(folder / "blue/cat/3.png").resize((56, 56)).save(
        folder / "green/cat/c.jpg", quality=95
    )
    Image.new("RGB", (64, 64)).save(folder / "green/dog/blank.png")
    before = contents(folder)
    assert main(["audit", str(folder), "--out", str(home / "out"), *QUICK]) == 0
    assert contents(folder) == before
    return folder, home / "out"


def test_the_table_has_each_planted_fault_and_the_likeliest_first(faulty):
    rows = rows_of(faulty[1] / "audit.csv")
    found = {(row["issue"], row["path"]): row["suggestion"] for row in rows}
    assert found.pop(("label", "blue/dog/2.png")) == f"'{ODD}"
    assert found.pop(("duplicate", "green/cat/c.jpg")) == "blue/cat/3.png"
    assert found.pop(("duplicate", "blue/cat/3.png")) == "green/cat/c.jpg"
    assert found.pop(("outlier", "green/dog/blank.png")) == ""
    assert {path for _, path in found} <= {"green/dog/blank.png", "green/cat/c.jpg"}
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)


def test_the_page_saves_corrections_that_a_build_and_another_audit_read(faulty, chromium):
    (folder, out), (browser, home) = faulty, chromium
    browser.get((out / "audit.html").as_uri())

    def card(path):
        return browser.find_element("xpath", f"//div[img[@alt='{path}']]")

    def press(button):
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)
        button.click()

    press(card("blue/dog/2.png").find_element("tag name", "button"))
    press(card("green/dog/blank.png").find_elements("tag name", "button")[-1])
    card("green/cat/c.jpg").find_element("tag name", "input").send_keys("DOG", Keys.TAB)
    for _ in range(2):
        press(card("blue/cat/3.png").find_element("tag name", "button"))
    browser.find_element("id", "save").click()
    (table,) = WebDriverWait(browser, 20).until(lambda _: list(home.glob("Downloads/corr*.csv")))
    assert table.name in browser.find_element("id", "commands").text
    assert len(rows_of(table)) == 3 and not browser.get_log("browser")

    assert main(["shards", "build", str(folder), "--out", "shards", "--labels", str(table)]) == 0
    classes = [(domain, name) for domain, _, name, _ in stored("shards")]
    assert [classes.count((d, c)) for d in ("blue", "green") for c in ("dog", ODD)] == [
        20,
        20,
        21,
        20,
    ]
    again = shutil.copytree(out, "again")
    assert main(["audit", str(folder), "--out", again, "--labels", str(table), *QUICK]) == 0
    issues = {(row["issue"], row["path"]): row["score"] for row in rows_of("again/audit.csv")}
    assert ("label", "blue/dog/2.png") not in issues
    assert float(issues["duplicate", "blue/cat/3.png"]) == 1  # Its copy now has another label.


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"path": "blue/cat/99.png", "label": "dog"}, "line 2: blue/cat/99.png is none of the"),
        ({"path": "blue/cat/0.png", "label": "dgo"}, "Did you mean 'dog'"),
    ],
)
def test_a_mistaken_correction_is_named(images, capsys, row, expected):
    table = write_table("labels.csv", [row])
    assert main(["shards", "build", str(images), "--out", "shards", "--labels", str(table)]) == 2
    assert expected in capsys.readouterr().err


def test_it_writes_neither_among_the_images_nor_over_the_users_files(images, capsys):
    assert main(["audit", str(images), "--out", str(images / "audit"), *QUICK]) == 2
    for name in "notes.txt", "audit.csv":
        Path(name[0]).mkdir()
        Path(name[0], name).write_text("mine")
        assert main(["audit", str(images), "--out", name[0], *QUICK]) == 2
        assert contents(name[0]) == {Path(name): b"mine"}
    assert "Traceback" not in capsys.readouterr().err

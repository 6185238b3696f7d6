"""Whole rounds of labelling, in a real browser."""

import shlex
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from msda_dist.adapt.labelling_page import write_labelling_page
from msda_dist.cli import main
from tests.adapt.labelling import LabelledSite, rows_of
from tests.adapt.test_adapt import QUICK, true_class, verdict_of
from tests.pictures import CLASSES

pytestmark = pytest.mark.skipif(
    not shutil.which("chromedriver"), reason="needs Chromium and its driver"
)
ODD = ["=1+1", '</script><img src=x onerror=alert(1)>, "猫"\n2', "007"]


class Page:
    def __init__(self, browser, home):
        self.browser, self.home = browser, home

    def open(self, out):
        self.browser.get((out / "label.html").absolute().as_uri())

    def show(self, site):
        """The page that a round writes."""
        examples = {site.classes[0]: [np.zeros((4, 4, 3), np.uint8)]}
        write_labelling_page(site.sample, site.classes, examples, "msda adapt")
        self.open(site.out)

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def look(self):
        seen = "return performance.now() - shownSince > LEAST_LOOK_MS"
        WebDriverWait(self.browser, 30, 0.03).until(lambda browser: browser.execute_script(seen))

    def press(self, *keys):
        for key in keys:
            self.look()
            ActionChains(self.browser).send_keys(key).perform()

    def save(self):
        """Returns the command that the page shows, whose last word is the saved file."""
        self["save"].click()
        *words, name = shlex.split(self["command"].text)
        saved = Path(name.replace("~", str(self.home)))
        WebDriverWait(self.browser, 30, 0.03).until(lambda _: saved.exists() and rows_of(saved))
        return [*words, str(saved.rename(Path(f"{time.time_ns()} {saved.name}")))]

    def saved(self):
        return Path(self.save()[-1])


@pytest.fixture
def page(chromium):
    yield Page(*chromium)
    assert not chromium[0].get_log("browser")


def test_rounds_give_undo_clear_and_change_back_and_odd_names_stay_text(page):
    page.show(site := LabelledSite(classes=ODD))
    page.press("1", "3")
    assert page["last-label"].text == "Image 2 was just labelled: 007"
    assert page["last-image"].is_displayed() and not page["new"].is_displayed()
    page.press(Keys.BACKSPACE, "2", "4", "?", "3", Keys.BACKSPACE)
    assert "labels-site-" in (first := page.saved()).name
    labels = {0: ODD[0], 1: ODD[1], 2: "other", 3: "cannot tell"}
    assert site.run(first) == labels

    page.show(site)
    assert page["status"].text.startswith("Image 5 of 6")
    page.press(Keys.LEFT, Keys.DELETE, Keys.LEFT, "3")
    assert site.run(page.saved()) == {0: ODD[0], 1: ODD[1], 2: "007"}
    assert site.said == ["Labels: 0 added, 1 changed, 1 withdrawn. There are 3 in all."]

    site.filled_in({2: "other"})
    assert site.run(first) == {0: ODD[0], 1: ODD[1], 2: "other"}
    page.show(site)  # The browser still has the draft of "007".
    page.press(Keys.LEFT)
    assert page["status"].text.startswith("Image 3 of 6: other")
    page.press(Keys.LEFT, Keys.DOWN)
    assert page["status"].text.startswith("Image 4 of 6.")


def test_no_key_or_click_labels_an_image_that_was_not_seen(page):
    page.show(site := LabelledSite())
    cat, dog, _ = page.browser.find_elements("css selector", "#choices button")
    assert cat.find_element("tag name", "img").is_displayed()
    page.look()
    cat.click()
    page.press(Keys.SPACE, Keys.ENTER)
    page.look()
    ActionChains(page.browser).double_click(dog).perform()
    page.look()
    key = "document.dispatchEvent(new KeyboardEvent('keydown', {{key: '{}', repeat: {}}}));"
    page.browser.execute_script(key.format(3, "false") + key.format(2, "false"))
    assert "was not used" in page["hint"].text
    page.look()
    page.browser.execute_script(key.format(3, "true"))
    assert site.run(page.saved()) == {0: "cat", 1: "dog", 2: "eel"}


def test_two_tabs_and_a_stale_one_lose_nothing(page):
    page.show(site := LabelledSite())
    first_tab = page.browser.current_window_handle
    page.press("1")
    older = page.saved()
    page.browser.switch_to.new_window("tab")
    page.open(site.out)
    WebDriverWait(page.browser, 30).until(lambda _: "1 labelled" in page["status"].text)
    page.press(Keys.LEFT, "2", "3")
    page.browser.close()
    page.browser.switch_to.window(first_tab)
    WebDriverWait(page.browser, 30).until(lambda _: "2 labelled" in page["status"].text)
    site.filled_in({5: "cat"})
    labels = {0: "dog", 1: "eel", 5: "cat"}
    assert site.run(page.saved()) == site.run(older) == labels
    shutil.copy(page.saved(), site.out / "sample.csv")
    assert site.run() == labels


def test_many_classes_are_typed_and_later_images_are_marked(page):
    site = LabelledSite(classes=[f"class {number}" for number in range(50)])
    for name in "sample.json", "sample.csv":
        (site.out / name).unlink()
    site.list_images([0, 1])
    site.list_images([2])
    page.show(site)
    page.press("Class 4", Keys.ENTER, "class 41", Keys.ENTER, Keys.ENTER)
    assert page["new"].is_displayed()
    assert site.run(page.saved()) == {0: "class 4", 1: "class 41"}


@pytest.mark.slow
def test_the_command_that_the_page_shows_runs_the_next_round(page, images, monkeypatch):
    out = Path("it's out").absolute()
    words = ["adapt", str(images), "--target", "red", "--out", str(out), *QUICK]
    assert main([*words, "--require", "accuracy=0.8"]) == 5
    page.open(out)
    assert len(page.browser.find_elements("css selector", "#choices img")) == 9
    truth = [true_class(row["original"]) for row in rows_of(out / "sample.csv")]
    page.press(*(str(CLASSES.index(name) + 1) for name in truth))
    program, *words, table = page.save()
    table = str(Path(table).absolute())
    monkeypatch.chdir(page.home)
    assert (program, main([*words, table])) == ("msda", 0)
    assert verdict_of(out)["measured"]["labelled"] == 25
    assert verdict_of(out)["requirements"][0]["met"]

"""The labelling page, in a real browser."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import Keys

from msda_dist.adapting.labelling_page import write_labelling_page
from msda_dist.adapting.sample import Sample
from msda_dist.data.loading.label_files import StoredImages, read_labels
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.runs.folder import RunFolder

ODD = ["=1+1", '</script><img src=x onerror=alert(1)>, "猫"', "007"]


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and its driver")
def test_keys_label_the_images_and_the_saved_table_is_read_back(shards):
    store = open_store(str(shards))
    images = StoredImages(store, whole_domain(store.manifest, "red"))
    sample = Sample(RunFolder(Path()), images, np.zeros(25, int))
    sample.add([7, 3, 11, 20, 5], at_random=True)
    sample.save()

    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(Path.cwd())})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:

        def labelled(classes, given, *keys):
            write_labelling_page(sample, classes, given)
            browser.get(Path("label.html").absolute().as_uri())
            assert browser.execute_script("return document.images[0].naturalWidth") == 16
            browser.switch_to.active_element.send_keys(*keys)
            if given:
                time.sleep(1)  # The browser stores drafts in the background.
                browser.refresh()
            (saved := Path("sample.csv")).unlink()
            browser.find_element("id", "save").click()
            for _ in range(200):
                time.sleep(0.05 * (not saved.exists() or not saved.stat().st_size))
            return read_labels(saved, images, [*classes, "other"])

        keys = "1", "1", Keys.LEFT, "2", "4", Keys.LEFT, Keys.BACKSPACE, Keys.RIGHT, "4"
        assert labelled(ODD, {7: 2}, *keys) == {7: 2, 3: 0, 11: 1, 5: 3}
        browser.execute_script("localStorage.clear()")
        many = [f"class {number}" for number in range(50)]
        assert labelled(many, {}, "Class 4", Keys.ENTER, "class 41", Keys.ENTER) == {7: 4, 3: 41}
        assert not browser.get_log("browser")

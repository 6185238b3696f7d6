import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from msda_dist.data.building.pipeline import build_shards
from tests.pictures import draw_domains
from tests.towers import tiny_tower

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.register_profile("long", deadline=None, max_examples=1000, database=None)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# These start first, so that no worker is left alone with one of them at the end.
LONGEST_FILES = [
    "test_every_method.py",
    "test_end_to_end.py",
    "test_ranks.py",
    "test_sweeps.py",
    "test_zero.py",
    "test_kills.py",
    "test_adapt.py",
    "test_after_deploying.py",
    "test_fitting_the_user.py",
    "test_docs.py",
    "test_pages.py",
    "test_mlflow.py",
    "test_exporting.py",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    """Every full collection of garbage would otherwise walk through all the imported libraries."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Tests and their child processes keep to loopback and to their own caches."""
    home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(home / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    if "MSDA_TEST_DATA" not in os.environ:
        pytest.skip("needs real images: set MSDA_TEST_DATA as docs/development.md says")
    return Path(os.environ["MSDA_TEST_DATA"])


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return draw_domains(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def shards(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("shards")
    build_shards(images, out, shard_samples=10)
    return out


@pytest.fixture(scope="session")
def tower(tmp_path_factory):
    return tiny_tower(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """A browser, and the home into whose Downloads it saves."""
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and its driver")
    from selenium import webdriver

    options, home = webdriver.ChromeOptions(), tmp_path_factory.mktemp("home")
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.add_argument("--window-size=1200,900")
    allowed = {"profile.default_content_setting_values.automatic_downloads": 1}
    downloads = {"download.default_directory": str(home / "Downloads")}
    options.add_experimental_option("prefs", downloads | allowed)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        yield browser, home

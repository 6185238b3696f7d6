import pytest

from tests.cluster import image

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("built")]

STORES_AND_RDMA = """
import ctypes, os, fsspec, ray.dashboard.modules.job.job_head
ctypes.CDLL("libibverbs.so.1"), ctypes.CDLL("libmlx5.so.1"), ctypes.CDLL("librdmacm.so.1")
azure = fsspec.get_filesystem_class("abfss")
url = "abfss://container@account.dfs.core.windows.net/shards"
print(os.getuid(), azure._get_kwargs_from_urls(url)["account_name"], azure._strip_protocol(url))
print(fsspec.get_filesystem_class("gs").__name__)
"""


def test_the_image_has_its_user_the_stores_and_the_rdma_libraries():
    printed = image.run("python", "-c", STORES_AND_RDMA)
    assert printed.split()[:3] == ["10001", "account", "container/shards"]
    assert "FileSystem" in printed


def test_the_doctor_finds_no_problem():
    assert "/usr/bin/g++" in image.run("msda", "doctor")


def test_a_demo_step_compiles():
    words = "method.name=source_only", "engine.compile=true", "train.steps=2", "run.snapshots=0"
    printed = image.run("msda", "train", "demo", *words, "tracking.enabled=false")
    assert ", compiled." in printed

import os

import pytest

from tests.cluster import image


@pytest.fixture(scope="session", autouse=True)
def _only_apart_from_the_machine():
    if not os.environ.get("MSDA_CLUSTER_ISOLATED"):
        pytest.skip("needs namespaces of its own: run `make cluster-check`")


@pytest.fixture(scope="session")
def built():
    image.build()

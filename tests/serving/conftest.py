import pytest

from tests.jobs import tiny, train


@pytest.fixture(scope="package")
def run(shards, tmp_path_factory):
    """Brief, so that it makes some errors; and not square."""
    folder = tmp_path_factory.mktemp("run")
    train(
        tiny(shards, "data.image_size=24,40", "data.fit=pad", "train.steps=14", f"run.dir={folder}")
    )
    return folder

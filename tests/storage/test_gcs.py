import pytest

from msda_dist.storage.remote import Remote
from msda_dist.storage.settings import StorageSettings
from tests.cloud_servers import gcs_server
from tests.jobs import same_weights, tiny, train


@pytest.fixture
def bucket(shards, monkeypatch):
    with gcs_server(shards) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        pytest.importorskip("gcsfs")
        yield "gs://bucket"


def test_loader_workers_read_shards_from_a_client_that_has_no_grpc(bucket, shards):
    """gRPC does not survive a fork. gcsfs uses it only with the real service, so ask the client."""
    assert not hasattr(type(Remote(bucket, StorageSettings())._filesystem()), "grpc_client")
    train(tiny(bucket, "data.workers=2", "storage.cache_dir=cache"))
    train(tiny(shards, "run.dir=local"))
    assert same_weights("run", "local")

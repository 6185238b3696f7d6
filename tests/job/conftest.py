import pytest

from tests.jobs import tiny, train


@pytest.fixture(scope="package")
def unbroken(shards, tmp_path_factory):
    """The folder of `tiny(shards, "train.steps=12")`, run without incident."""
    folder = tmp_path_factory.mktemp("unbroken")
    train(tiny(shards, "train.steps=12", f"run.dir={folder}"))
    return folder


@pytest.fixture
def interrupt(monkeypatch):
    """`interrupt(step, action)` has the action done once, just before that update."""
    from msda_dist.engine.learner import Learner

    update, actions = Learner.update, {}

    def watched(self, step, *arguments, **options):
        actions.pop(step, lambda: None)()
        return update(self, step, *arguments, **options)

    monkeypatch.setattr(Learner, "update", watched)
    return actions.__setitem__

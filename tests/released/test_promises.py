"""Programs written against a release keep working, and what it stored keeps opening."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.runs.reader import RunReader
from msda_dist.serving.predictor import model_outputs
from tests.jobs import logged, result_of, train
from tests.released.surface import documented, present, promised


def test_no_public_name_flag_or_key_has_gone():
    assert promised() - present() == set()


def test_the_promise_is_what_the_user_docs_show():
    assert promised() == documented(), "If the docs are right: python -m tests.released.surface"


@pytest.fixture(params=sorted(Path(__file__).parent.glob("formats-*.zip")), ids=lambda p: p.stem)
def stored(request):
    shutil.unpack_archive(request.param)


def test_a_stopped_run_continues_on_its_shards_to_the_weights_that_it_reached_then(stored):
    assert main(["shards", "verify", "shards"]) == 0
    result = train(["stopped/config.yaml", "data.root=shards", "run.dir=stopped"])
    assert result["resumed_from_step"] == 4
    assert [line["step"] for line in logged("stopped")] == [1, 2, 3, 4, 5, 6]
    now, then = (load_file(f"{run}/model.safetensors") for run in ("stopped", "finished"))
    torch.testing.assert_close(now, then, rtol=1e-2, atol=1e-3)  # Processors round differently.


@pytest.mark.parametrize("folder", ["finished", "export"])
def test_a_model_predicts_what_it_predicted_then(stored, folder):
    store = open_store("shards")
    pixels, _ = ShardReader(store, (16, 16), "squash").read(
        list(whole_domain(store.manifest, "red"))
    )
    (last,) = RunReader(Path("finished")).snapshots(1)
    now = model_outputs(api.load_model(folder), Pixels.for_model(pixels))["probabilities"]
    np.testing.assert_allclose(now, last.target("probabilities"), atol=1e-4)


def test_a_finished_run_is_known_as_such_and_gives_its_report(stored):
    assert train(["finished/config.yaml", "data.root=shards", "run.dir=finished"]) == result_of(
        "finished"
    )
    assert not Path("finished/checkpoints").exists()
    assert main(["report", "finished"]) == 0
    assert "cmsda to red" in Path("finished/report.html").read_text()

import shutil
from pathlib import Path

import pytest

from msda_dist.runs.checkpoints import TENSORS
from msda_dist.runs.folder import RECORD, RunFolder
from msda_dist.runs.stored_model import stored_model, trained_by_run_of
from tests.jobs import ROOT


@pytest.mark.parametrize(("archive", "run"), [("formats-1", "finished"), ("towers-1", "run")])
def test_a_checkpoint_is_described_by_model_json_if_the_record_is_too_old(archive, run):
    shutil.unpack_archive(ROOT / f"tests/released/{archive}.zip")
    assert "model" not in RunFolder(Path(run)).read(RECORD)
    checkpoint = Path(run, "checkpoints/step-6", TENSORS)
    assert trained_by_run_of(checkpoint) == stored_model(run).trained
    Path(run, "model.json").unlink()
    assert trained_by_run_of(checkpoint) is None

"""A run that diverged on its way is told from one that recovered, by its log."""

import json
from pathlib import Path

import numpy as np
import pytest

from msda_dist.cli import main
from msda_dist.runs.folder import MODEL, RunFolder
from msda_dist.runs.recovery import failed_recovery
from tests.reports.records import finished

# Every tenth step of source_only on PACS, with SGD at a rate of 0.004. It ended at 16.9%.
REAL = """2.2 1.8 2.1 1.7 3.0 3.9 1.1 1.3 1.2 1.1 5.8 6.2 7.9 4.2 24.4 8.9 9.5 6.1 13.2 5.0 2.7 14.3
5.2 3.5 5.8 3.2 3.9 1.8 1.7 3.8 2.5 4.8 3.5 1.7 1.6 1.9 1.7 1.6 1.5 1.8 1.8"""
LOSSES = list(map(float, REAL.split()))
SOUND = {
    "it recovered": [*LOSSES[:30], *np.linspace(1.5, 0.3, 11)],
    "it recovered to nearly its earlier loss": [0.10] * 20 + [9] * 8 + [0.12] * 12,
    "a few bad batches": [2] * 8 + [1.2] * 9 + [50] + [1.3] * 22,
    "a bad start": [30] * 6 + [1.5] * 34,
    "it learns slowly": np.linspace(2, 1.8, 40),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_run_is_not_marked(name):
    assert failed_recovery(np.arange(len(SOUND[name])), np.array(SOUND[name]), 7) is None


def test_results_marks_a_run_without_snapshots_that_never_recovered(capsys):
    finished("method.name=source_only", folder=Path("run"))
    RunFolder(Path("run")).write(MODEL, {"classes": list("abcdefg")})
    lines = ({"step": 10 * n, "loss/classification": loss} for n, loss in enumerate(LOSSES))
    Path("run/metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert main(["results", "run"]) == 0
    assert "80.0 (diverged)" in capsys.readouterr().out

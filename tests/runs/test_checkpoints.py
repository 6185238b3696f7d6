import json
from pathlib import Path

import pytest
import torch

from msda_dist.runs import checkpoints

NOTES = {"starting_weights": {}, "timed_steps": 3, "timed_seconds": 0.5, "warnings": {"a": "b"}}
NEWEST = Path("step-00000002/checkpoint.json")


@pytest.fixture(autouse=True)
def _two_checkpoints(_in_an_empty_folder):
    for step in 1, 2:
        checkpoints.save(Path(), checkpoints.Checkpoint(step, {"w": torch.ones(1)}, NOTES), keep=2)


def latest():
    return checkpoints.load_latest(Path(), lambda warning: None)


def test_no_changed_character_of_a_marker_reaches_the_run():
    text, steps = NEWEST.read_text(), set()
    for place, character in enumerate(text):
        NEWEST.write_text(text[:place] + ("0" if character.isdigit() else "x") + text[place + 1 :])
        assert latest().run_state == NOTES
        steps.add(latest().step)
    assert steps == {1, 2}


def test_a_marker_without_a_checksum_of_its_notes_needs_their_fields():
    marker = json.loads(NEWEST.read_text())
    del marker["notes_sha256"]
    NEWEST.write_text(json.dumps(marker))
    assert latest().step == 2
    NEWEST.write_text(json.dumps(marker).replace("timed_steps", "timed_stepz"))
    assert latest().step == 1


def test_a_deeply_nested_marker_falls_back():
    NEWEST.write_text("[" * 100_000)
    assert latest().step == 1

"""A run folder's copy elsewhere is sound wherever the copying is cut off."""

import shutil
from pathlib import Path

import torch

from msda_dist.runs import checkpoints
from msda_dist.runs.folder import RunFolder
from msda_dist.runs.sync import FolderSync
from msda_dist.studies.head_folder import Head, HeadFolder


def save(folder, step):
    checkpoint = checkpoints.Checkpoint(step, {"weight": torch.full((2,), step)}, {})
    checkpoints.save(folder / "checkpoints", checkpoint, keep=1)
    (folder / "metrics.jsonl").write_text("line\n" * step)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_trial_moves_between_nodes_and_its_copy_is_sound_after_every_file(tmp_path):
    head, first, second = (tmp_path / name for name in ("head", "first", "second"))
    save(head, 1)
    for name in "run.json", "failure.txt", ".lock":
        (head / name).write_text("{}")
    seen = []

    def on_head(*arguments):
        answer = Head().call(*arguments)
        step = checkpoints.load_latest(head / "checkpoints", lambda warning: None).step
        assert len((head / "metrics.jsonl").read_text().splitlines()) >= step
        seen.append((step, (head / "result.json").exists()))
        return answer

    remote = HeadFolder(head, on_head)
    sync = FolderSync(remote, RunFolder(first))
    sync.download(remote.names())
    (first / "failure.txt").unlink()
    save(first, 2)
    sync.prune(keep=sync.upload())
    assert contents(head) == contents(first) | {Path(".lock"): b"{}"}

    shutil.rmtree(first)
    sync = FolderSync(remote, RunFolder(second))
    sync.download(remote.names())
    assert checkpoints.load_latest(second / "checkpoints", print).step == 2
    save(second, 3)
    (second / "result.json").write_text("{}")
    sync.prune(keep=sync.upload())
    assert set(seen) == {(1, False), (2, False), (3, False), (3, True)}
    assert [path.name for path in (head / "checkpoints").iterdir()] == ["step-00000003"]

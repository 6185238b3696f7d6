import json
import shutil
from pathlib import Path

import pytest

from msda_dist.cli import main
from msda_dist.data.manifest import parse_manifest
from tests.jobs import tiny

SHARD = "green/train-00002.tar"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "cut at a member": lambda path: path.write_bytes(path.read_bytes()[:4096]),
    "one bit": flip_a_byte,
    "deleted": Path.unlink,
    "index": lambda path: flip_a_byte(path.with_suffix(".idx")),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("command", ["verify", "train", "train with workers"])
def test_a_damaged_shard_is_an_error_that_names_it(shards, capsys, damage, command):
    shutil.copytree(shards, "copy")
    DAMAGE[damage](Path("copy", SHARD))
    words = tiny("copy", "train.steps=8", f"data.workers={int('workers' in command)}")
    assert main(["shards", "verify", "copy"] if command == "verify" else ["train", *words]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert SHARD.removesuffix("tar") in message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda text: text[:100], "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 2}), "Upgrade msda_dist"),
        (lambda text: text.replace(SHARD, "../elsewhere.tar"), "inside the shard folder"),
    ],
)
def test_a_bad_manifest_is_explained(shards, capsys, change, expected):
    Path("manifest.json").write_text(change((shards / "manifest.json").read_text()))
    assert main(["shards", "info", "."]) == 2
    assert expected in capsys.readouterr().err


def test_shards_without_a_pixel_rule_keep_the_top_byte_and_are_stored_without_one(shards):
    stored = json.loads((shards / "manifest.json").read_text())
    del stored["domains"]["red"]["pixels"]
    manifest = parse_manifest(json.dumps(stored).encode(), "manifest.json")
    assert [domain.pixels.top_byte for domain in manifest.domains.values()] == [False, False, True]
    stored["domains"]["red"]["pixels"] = None
    assert manifest.model_dump(mode="json") == stored

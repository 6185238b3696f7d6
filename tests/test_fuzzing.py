"""Whatever is done to a file that we parse, it is read or refused with a message.

These take a few examples each. docs/development.md has the long run, under a memory cap.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from msda_dist.config.keys import declared
from msda_dist.config.resolving import as_recipe, config_from_words
from msda_dist.config.schema import Config
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.building.stats import shard_stats
from msda_dist.data.loading.label_files import StoredImages, read_labels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import make_splits, whole_domain
from msda_dist.data.manifest import INDEX_ROW
from msda_dist.data.settings import DataSettings
from msda_dist.data.sources.reader import ReadOptions
from msda_dist.data.sources.registry import read_sources
from msda_dist.data.store import open_store
from msda_dist.errors import InputError
from msda_dist.studies.planning import Planner
from msda_dist.studies.spec import read_spec
from tests.jobs import ROOT
from tests.pictures import dot, zip_up

DEEP = "[" * 2000
TOKENS = [
    *"\0\n\r\t \"',;:#./\\[]{}&*!|>=~?-\x85\u2028\ufeff²٣é",
    *("..", "-1", "0", "1e999", "nan", "9" * 30, "9" * 5000, "x" * 300, "null", DEEP),
    *("&a ", "*a", "<<: ", "!!binary ", "\\ud800", '"\\0"', "path", "label", "train", ".png"),
]
PIECES = st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3)
JUNK = st.sampled_from([None, True, -1, 0, 1, 2**31, 2**70, 0.5, "", ".", "\ud800", [], {}, [[]]])
FILES = [f"{domain}/{name}/0.png" for domain in "ab" for name in ("cat", "dog")]
TEXTS = {
    "a_train.txt": "".join(f"{file} {n % 2}\n" for n, file in enumerate(FILES)),
    "all.csv": "path,domain,label,split,group\n"
    + "".join(f"{file},{file[0]},{file[2:5]},train,{n}\n" for n, file in enumerate(FILES)),
}


@st.composite
def spoilt(draw, text):
    content = text.encode()
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.sampled_from(range(len(content) + 1)))
        end = start + draw(st.sampled_from([0, 0, 1, 3, 12, 10**6]))
        content = content[:start] + draw(PIECES) + content[end:]
    return content


@contextmanager
def in_a_new_folder():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def read_or_refused():
    """Only our own refusal passes. Set-up stays outside, so that its errors fail the test."""
    return suppress(InputError)


def use(root):
    store = open_store(root)
    json.dumps(shard_stats(store))
    splits = make_splits(store, DataSettings(target="red", sampling="classes"), 0)
    for part in (*splits.labelled, *splits.validation, splits.target):
        _, labels = ShardReader(store, (8, 8), "squash").read(list(part))
        assert ((labels >= -1) & (labels < len(splits.label_map))).all()


@pytest.mark.parametrize("name", TEXTS)
@given(st.data())
def test_lists_and_tables(name, data):
    with in_a_new_folder():
        for shade, file in enumerate(FILES):
            dot(file, shade)
        Path(name).write_bytes(data.draw(spoilt(TEXTS[name])))
        built = None
        with read_or_refused():
            built = build_shards(name, "shards")
        assert built is None or built.manifest == open_store("shards").manifest


@pytest.mark.parametrize("name", ["all.parquet", "all.xlsx", "all.zip"])
def test_a_changed_byte_in_a_binary_table_or_an_archive(name):
    for shade, file in enumerate(FILES):
        dot(f"in/{file}", shade)
    table = pd.DataFrame({"path": [f"in/{file}" for file in FILES], "label": [0, 1, 0, 1]})
    table.to_parquet("all.parquet"), table.to_excel("all.xlsx"), zip_up(Path("in"), "all.zip")
    whole, random = Path(name).read_bytes(), np.random.default_rng(0)
    for place in random.integers(len(whole), size=300):
        Path(name).write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        with read_or_refused():
            assert read_sources([Path(name)], ReadOptions(Path())).entries


@given(content=spoilt("path,label,original\n0.png,cat,red/cat/0.png\nred/dog/1.png,other,\n"))
def test_a_filled_in_sample(shards, content):
    store = open_store(str(shards))
    images = StoredImages(store, whole_domain(store.manifest, "red"))
    with in_a_new_folder():
        Path("sample.csv").write_bytes(content)
        with read_or_refused():
            assert set(read_labels(Path("sample.csv"), images, ["cat", "other"]).values()) <= {0, 1}


@given(st.data())
def test_manifests(shards, data):
    manifest = branch = json.loads((shards / "manifest.json").read_text())
    while True:
        key = data.draw(st.sampled_from([*branch] if isinstance(branch, dict) else [0, -1]))
        if (
            not isinstance(branch[key], dict | list)
            or not branch[key]
            or not data.draw(st.integers(0, 9))
        ):
            break
        branch = branch[key]
    branch[key] = data.draw(JUNK)
    with in_a_new_folder():
        shutil.copytree(shards, "shards")
        text = json.dumps(manifest)
        Path("shards/manifest.json").write_bytes(data.draw(st.just(text.encode()) | spoilt(text)))
        with read_or_refused():
            use("shards")


@given(st.sampled_from(INDEX_ROW.names), st.sampled_from([0, 1, 3, 99, 2**31 - 1, -1, -2]))
def test_indexes_that_match_their_checksum(shards, field, value):
    """As another program might write them."""
    with in_a_new_folder():
        shutil.copytree(shards, "shards")
        file, manifest = min(Path().glob("shards/blue/*.idx")), Path("shards/manifest.json")
        rows = np.frombuffer(before := file.read_bytes(), INDEX_ROW).copy()
        rows[field][0] = np.array(value).astype(INDEX_ROW[field])
        file.write_bytes(rows.tobytes())
        sums = (hashlib.sha256(each).hexdigest() for each in (before, rows.tobytes()))
        manifest.write_text(manifest.read_text().replace(*sums))
        with read_or_refused():
            use("shards")


@given(spoilt((ROOT / "msda_dist/config/recipes/demo.yaml").read_text()))
def test_recipes(content):
    with in_a_new_folder():
        Path("recipe.yaml").write_bytes(content)
        with read_or_refused():
            as_recipe(config_from_words(["recipe.yaml"])).encode()


@given(
    st.sampled_from([*dict(declared(Config)), "method.name", "data", ""]),
    # PyYAML takes a second to refuse DEEP, so it has one example of its own.
    st.lists(PIECES.filter(lambda piece: piece != DEEP.encode()), max_size=3),
)
@example("optim.lr", [DEEP.encode()])
def test_overrides(key, pieces):
    value = b"".join(pieces).decode(errors="surrogateescape")
    with in_a_new_folder(), read_or_refused():
        as_recipe(config_from_words([f"{key}={value}"])).encode()


@given(st.data())
def test_study_files(shards, data):
    text = (
        "targets: [red]\nmethods: [source_only, cmsda]\nseeds: [0, 1]\nsearch: {trials: 2}\n"
        "space: {optim.lr: {low: 0.01, high: 0.1, log: true}}\nvariants: {a: {optim.clip: 1}}\n"
    )
    with in_a_new_folder():
        Path("study.yaml").write_bytes(data.draw(spoilt(text)))
        with read_or_refused():
            Planner(*read_spec("study.yaml", [f"data.root={shards}"])).study("study", None)


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [('"": 1', "key ''"), ("null: 1", "key 'null'"), ('run.dir: "a\\0"', "NUL")],
)
def test_a_null_key_and_a_nul_in_a_path_are_refused(recipe, expected):
    Path("recipe.yaml").write_text(recipe)
    with pytest.raises(InputError, match=expected):
        config_from_words(["recipe.yaml"])


@pytest.mark.parametrize(
    "read",
    [
        open_store,
        lambda name: build_shards(name, "shards"),
        lambda name: build_shards(".", name),
        lambda name: config_from_words([name]),
        lambda name: config_from_words([f"method.name={name}.py"]),
    ],
)
def test_too_long_a_name_is_refused(read):
    with pytest.raises(InputError, match="too long"):
        read("x" * 300)


def test_an_odd_key_or_value_is_quoted_in_its_refusal():
    with pytest.raises(InputError, match=r"Unknown operation '\\udc80'"):
        config_from_words(["augment.operations=\udc80"])
    Path("study.yaml").write_text("t[argets: [red]")
    with pytest.raises(InputError, match=r"t\[argets"):
        read_spec("study.yaml", [])


def test_aliases_cannot_make_a_small_recipe_vast():
    lines = [f"k{n + 1}: &k{n + 1} {{a: *k{n}, b: *k{n}, c: *k{n}}}" for n in range(30)]
    Path("recipe.yaml").write_text("\n".join(["k0: &k0 {a: 1}", *lines]))
    with pytest.raises(InputError, match="too many values"):
        config_from_words(["recipe.yaml"])

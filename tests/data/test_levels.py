"""One range of levels for a domain, whatever its outliers, and one for a model."""

import base64
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.pixel_rule import Levels, PixelRule, model_pixel_rule
from msda_dist.serving.image_model import _load_pyfunc
from msda_dist.storage.upgrades.pixel_rules import upgrade_pixel_rule
from tests.jobs import tiny, train

TEN, TWELVE, SIXTEEN = (Levels("integer", 0, 2**bits - 1) for bits in (10, 12, 16))


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values, photometric="rgb" if values.ndim == 3 else "minisblack")


@pytest.mark.parametrize(
    ("dtype", "white", "where", "value"),
    [
        (np.uint16, 4095, np.s_[0, 0, 0], 4096),
        (np.uint16, 4095, np.s_[:, :8], 4096),
        (np.uint16, 4095, np.s_[:, 3, 3], 65535),
        (np.uint16, 4095, np.s_[0], 60000),
        (np.int16, 4095, np.s_[:, 3, 3], -32768),
        (np.float32, 1, np.s_[:, 3, 3], 1e30),
        (np.float32, 1, np.s_[0, :8], -9999),
    ],
)
def test_outliers_do_not_move_a_domains_levels(dtype, white, where, value):
    values = np.random.default_rng(0).uniform(0, white, (10, 32, 32)).astype(dtype)
    values[where] = value
    for number, image in enumerate(values):
        save(f"site/{number}.tif", image)
    built = build_shards("site", "out")
    (levels,) = built.manifest.domains["site"].pixels.found
    assert (levels.black, levels.white) == (0, white)
    is_noted = any("far outside the levels" in note and "0.tif" in note for note in built.notes)
    assert is_noted == (value in (60000, -9999))


def test_a_model_has_its_targets_levels_and_several_sites_each_keep_theirs():
    ten, twelve, sixteen = (PixelRule(found=(each,)) for each in (TEN, TWELVE, SIXTEEN))
    dark, bright = Levels("integer", 0, 300), Levels("integer", 0, 50000)
    released = PixelRule(**upgrade_pixel_rule({"found": [TWELVE, TEN, SIXTEEN]}))
    from_a_source = model_pixel_rule([PixelRule()], [twelve, ten])
    for rule in model_pixel_rule([twelve], [ten, sixteen]), from_a_source, released:
        assert rule.levels_for(dark) == rule.levels_for(bright) == TWELVE
    both = model_pixel_rule([sixteen, twelve], [ten])
    assert (both.levels_for(dark), both.levels_for(bright)) == (TWELVE, SIXTEEN)


@pytest.fixture(scope="module")
def home(images, tmp_path_factory):
    """Twelve-bit images, their shards, and a run on them."""
    home = tmp_path_factory.mktemp("twelve")
    for file in images.rglob("*.png"):
        values = np.asarray(Image.open(file)).astype(np.uint16) << 4
        save(home / "images" / file.relative_to(images).with_suffix(".tif"), values)
    build_shards(home / "images", home / "shards")
    train(tiny(home / "shards", f"run.dir={home}/run", "train.steps=2"))
    return home


@pytest.mark.filterwarnings("ignore:.*images of this call")
@pytest.mark.parametrize("has_levels", [True, False])
def test_an_answer_is_the_same_alone_among_others_and_by_every_way_in(home, capsys, has_levels):
    shutil.copytree(home / "run", "run")
    if not has_levels:
        stored = json.loads(Path("run/model.json").read_text())
        stored["preprocessing"]["pixels"]["found"] = []
        Path("run/model.json").write_text(json.dumps(stored))
    values = tifffile.imread(home / "images/red/cat/0.tif")
    save("in/dark.tif", values // 8), save("in/sixteen.tif", values * 16)

    def by_command(place):
        assert main(["predict", "run", place, "--out", "p.csv", "--features", "h.npy"]) == 0
        return next(csv.DictReader(Path("p.csv").read_text().splitlines())), np.load("h.npy")[0]

    (row, alone), (_, among_others) = by_command("in/dark.tif"), by_command("in")
    assert ("far outside" if has_levels else "never saw") in capsys.readouterr().err
    np.testing.assert_allclose(among_others, alone, atol=1e-5)
    np.testing.assert_allclose(api.load_model("run").features("in/dark.tif")[0], alone, atol=1e-5)
    cells = [base64.b64encode(path.read_bytes()) for path in sorted(Path("in").iterdir())]
    served = _load_pyfunc("run").predict({"image": cells})
    assert served["confidence"][0] == pytest.approx(float(row["confidence"]), abs=1e-5)
    given = api.load_model("run", levels=(0, 4095)).features("in/dark.tif")[0]
    assert np.allclose(given, alone, atol=1e-5) == has_levels


def test_a_brighter_camera_is_not_scaled_away(home):
    for number, file in enumerate((home / "images/red").rglob("*.tif")):
        save(f"new/{number}.tif", tifffile.imread(file) * 4)
    assert not api.drift(home / "run", home / "images/red")["drifted"]
    assert "brightness" in [each["kind"] for each in api.drift(home / "run", "new")["reasons"]]
    shutil.copytree("new", "other/site/cat")
    build_shards("other", "shards")
    (warning,) = api.evaluate(home / "run", "shards", "site")["warnings"]
    assert "--levels=0,4095" in warning

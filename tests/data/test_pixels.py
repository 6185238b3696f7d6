"""Images as instruments, phones and photo editors save them."""

import io
import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from msda_dist import api
from msda_dist.cli import main
from msda_dist.data.images import to_stored
from msda_dist.data.oddities import Oddity
from msda_dist.data.pixel_rule import PixelRule
from tests.jobs import tiny, train

EIGHT_BITS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
EIGHT_BITS[0, :2] = [[0] * 3, [255] * 3]
DEPTHS = {
    "10 bits": lambda values: values.astype(np.uint16) << 2,
    "12 bits": lambda values: np.round(values * (4095 / 255)).astype(np.uint16),
    "16 bits": lambda values: values.astype(np.uint16) * 257,
    "0 to 1": lambda values: (values / 255).astype(np.float32),
    "0 to 255": lambda values: values.astype(np.float64),
    "-1 to 1": lambda values: (values / 127.5 - 1).astype(np.float32),
}


def tiff(values, **options):
    colours = "rgb" if values.ndim == 3 else "minisblack"
    tifffile.imwrite(file := io.BytesIO(), values, **{"photometric": colours} | options)
    return file.getvalue()


ENCODERS = {
    "png": imagecodecs.png_encode,
    "jp2": lambda values: imagecodecs.jpeg2k_encode(values, codecformat="jp2", reversible=True),
    "tiff": lambda values: tiff(values, compression="lzw", byteorder=">"),
}


def pixels(content, **rule):
    return to_stored(content, 256, PixelRule(**rule)).pixels.astype(int)


@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize(
    ("depth", "kind"), [(d, k) for d in DEPTHS for k in ENCODERS if "bits" in d or k == "tiff"]
)
def test_a_deep_image_is_its_8_bit_copy(depth, kind, is_grey):
    original = np.ascontiguousarray(EIGHT_BITS[..., 0]) if is_grey else EIGHT_BITS
    assert (pixels(ENCODERS[kind](DEPTHS[depth](original))) == np.atleast_3d(original)).all()


def test_a_tiffs_planes_orientation_inversion_and_gaps():
    deep, grey = DEPTHS["12 bits"](EIGHT_BITS), DEPTHS["0 to 1"](EIGHT_BITS[..., 0])
    assert (pixels(tiff(deep.transpose(2, 0, 1), planarconfig="separate")) == EIGHT_BITS).all()
    turned = tiff(deep, extratags=[(274, "H", 1, 6)])
    assert (pixels(turned) == np.rot90(EIGHT_BITS, -1)).all()
    assert (pixels(tiff(grey, photometric="miniswhite")) == 255 - EIGHT_BITS[..., :1]).all()
    grey[5, 5] = np.nan
    assert (pixels(tiff(grey)) != EIGHT_BITS[..., :1]).sum() == 3


def test_fixed_levels_and_the_top_byte_rule():
    content = imagecodecs.png_encode(np.array([[0, 1000, 1500, 2000, 4000]], np.uint16))
    assert pixels(content, fixed=(1000, 2000))[0, :, 0].tolist() == [0, 0, 127, 255, 255]
    assert pixels(content, top_byte=True)[0, :, 0].tolist() == [0, 3, 5, 7, 15]


@pytest.mark.parametrize("depth", [np.asarray, DEPTHS["12 bits"]])
def test_a_fourth_band_is_noticed_and_can_be_dropped(depth):
    bands = depth(np.dstack([EIGHT_BITS, np.full((12, 20), 20, np.uint8)]))
    content = tiff(bands, extrasamples=["unassalpha"])
    assert to_stored(content, 256).oddities() >= {Oddity.TRANSLUCENT, Oddity.FLAT}
    assert (pixels(content, drop_alpha=True) == EIGHT_BITS).all()


def test_heic_is_read_upright():
    pillow_heif = pytest.importorskip("pillow_heif")
    smooth = Image.fromarray(EIGHT_BITS[:2, :3]).resize((96, 64), Image.Resampling.BILINEAR)
    smooth.getexif()[274] = 6
    smooth.info["exif"] = smooth.getexif().tobytes()
    pillow_heif.register_heif_opener()
    smooth.save(file := io.BytesIO(), "HEIF", quality=95)
    assert np.abs(pixels(file.getvalue()) - np.rot90(smooth, -1)).mean() < 3


def test_a_colour_profile_is_applied_and_srgb_keeps_its_bytes():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same profile with its red and green primaries swapped, under another name.
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Mine".encode("utf-16-be"))

    def saved(profile):
        Image.fromarray(EIGHT_BITS).save(file := io.BytesIO(), "PNG", icc_profile=profile)
        return file.getvalue()

    assert np.abs(pixels(saved(swapped)) - EIGHT_BITS[..., [1, 0, 2]]).max() <= 1
    assert to_stored(saved(srgb), 256).content == saved(srgb)
    assert (pixels(saved(swapped), top_byte=True) == EIGHT_BITS).all()


def deep_copy(images, depth, folder):
    """One image is dark, so that its own values would suggest fewer bits."""
    for file in images.rglob("*.png"):
        values = np.asarray(Image.open(file)) // (8 if file.stem == "0" else 1)
        (path := Path(folder, file.relative_to(images))).parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tif").write_bytes(tiff(depth(values)))


def test_deep_copies_are_stored_and_predicted_as_the_8_bit_ones(images, capsys):
    for name, depth in {"eight": np.asarray, "twelve": DEPTHS["12 bits"]}.items():
        deep_copy(images, depth, name)
        assert main(["shards", "build", name, "--out", f"{name}-shards", "--workers", "1"]) == 0
        train(tiny(f"{name}-shards", f"run.dir={name}-run", "train.steps=1"))
    assert "'red' are read as integer values from 0 (black) to 4095" in capsys.readouterr().err

    def confidences(run, folder, *more):
        words = ["predict", run, f"{folder}/red", "--out", "out.csv", *more]
        assert main(words) == 0
        return [line.split(",")[1:] for line in Path("out.csv").read_text().splitlines()]

    deep_copy(images, DEPTHS["0 to 1"], "float")
    for run, levels in {"eight-run": ["--levels", "0,4095"], "twelve-run": []}.items():
        expected = confidences(run, "eight")
        assert confidences(run, "twelve", *levels) == expected
        assert confidences(run, "float", "--levels", "0,1") == expected
    model = api.load_model("twelve-run")
    dark = [Path(name, "red/cat/0.tif") for name in ("eight", "twelve")]
    assert model.predict(dark[0]) == model.predict(dark[1]), "the levels travel with the model"
    assert "nearly flat" not in capsys.readouterr().err

    old = json.loads(Path("eight-run/model.json").read_text())
    del old["preprocessing"]["pixels"]
    Path("eight-run/model.json").write_text(json.dumps(old))
    before = confidences("eight-run", "twelve")
    assert "25 of the 25 images of this call are nearly flat" in capsys.readouterr().err
    assert before != confidences("eight-run", "twelve", "--levels", "0,4095")
    assert main(["shards", "build", "twelve", "--out", "twelve-shards", "--levels", "0,99"]) == 2


def frames(kind):
    first, second = Image.fromarray(EIGHT_BITS), Image.fromarray(255 - EIGHT_BITS)
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=[second])
    return file.getvalue()


def with_a_thumbnail():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(EIGHT_BITS)
        writer.write(EIGHT_BITS[::2, ::2], subfiletype=1)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "is_noticed"),
    [
        *(pytest.param(frames(kind), True, id=kind) for kind in ("TIFF", "GIF", "PNG", "WEBP")),
        pytest.param(tiff(np.ones((2, 8, 8), np.uint16), photometric="minisblack"), True, id="16"),
        pytest.param(frames("MPO"), False, id="a phone's preview"),
        pytest.param(with_a_thumbnail(), False, id="a thumbnail"),
    ],
)
def test_pages_that_are_left_out_are_noticed(content, is_noticed):
    assert (Oddity.PAGES in to_stored(content, 256).oddities()) == is_noticed

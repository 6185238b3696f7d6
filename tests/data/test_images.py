import io

import numpy as np
import pytest
import torch
from PIL import Image

from msda_dist.data.images import SUFFIXES, UnreadableImage, to_stored
from msda_dist.data.loading.decoding import Encoded, to_input


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def seen(content, size=(8, 8)):
    return to_input(to_stored(content, 256)[1], size, "squash")


def test_sixteen_bit_grey_stays_grey():
    assert (seen(encoded(Image.fromarray(np.full((8, 8), 0x8000, np.uint16)))) == 128).all()


def test_transparency_is_shown_on_white():
    assert (seen(encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 0)))) == 255).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_before_it_is_decoded():
    with pytest.raises(UnreadableImage, match="limit"):
        to_stored(b"P5 11000 11000 255 ", 256)


@pytest.mark.parametrize(
    ("fit", "corner", "edge"), [("squash", 255, 255), ("crop", 0, 0), ("pad", 128, 255)]
)
def test_a_wide_image_is_fitted(fit, corner, edge):
    pixels = np.full((20, 80), 255, np.uint8)
    pixels[:, 20:60] = 0
    fitted = to_input(encoded(Image.fromarray(pixels)), (16, 16), fit)
    assert (fitted.shape, fitted[0, 0, 0], fitted[8, 0, 0]) == ((16, 16, 3), corner, edge)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", [(100, 131), (120, 90), (48, 40), (25, 25), (9, 12)])
def test_the_input_is_pillows_bilinear_resize_within_two_levels(kind, mode, size):
    noise = np.random.default_rng(0).integers(0, 256, (100, 131, 3), np.uint8)
    stored = encoded(Image.fromarray(noise).convert(mode), kind)
    image = Image.open(io.BytesIO(stored))
    image.draft(None, size[::-1])
    expected = np.asarray(image.resize(size[::-1], Image.BILINEAR).convert("RGB"), int)
    assert np.abs(to_input(stored, size, "squash") - expected).max() <= 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_decoding_on_the_device_gives_the_hosts_pictures(device, fit):
    ramp = Image.linear_gradient("L")
    picture = Image.merge("RGB", [ramp, ramp.rotate(90), ramp.rotate(180)])
    files = [
        encoded(picture.rotate(turn).resize(size).convert(mode), kind)
        for turn in (0, 90)
        for size in [(60, 44), (40, 70)]
        for mode, kind in [("RGB", "JPEG"), ("RGB", "PNG"), ("L", "JPEG")]
    ]
    decoded = Encoded(files, (32, 36), fit).decode(torch.device(device)).cpu().numpy()
    expected = np.stack([to_input(file, (32, 36), fit) for file in files]).astype(int)
    assert np.abs(decoded - expected).mean((1, 2, 3)).max() < 2


def test_every_real_format_is_read_and_rotations_come_out_upright(real_data):
    paths = [p for p in (real_data / "image_formats").rglob("*") if p.suffix.lower() in SUFFIXES]
    pictures = {path.name: seen(path.read_bytes(), (24, 32)).astype(int) for path in paths}
    first, *others = [each for name, each in pictures.items() if name.startswith("Landscape_")]
    assert len(others) == 3
    assert all(np.abs(first - other).mean() < 3 for other in others)

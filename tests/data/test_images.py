import io

import numpy as np
import pytest
from PIL import Image

from msda_dist.data.images import SUFFIXES, UnreadableImage, to_input, to_stored


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def seen(content, size=(8, 8)):
    return to_input(to_stored(content, 256)[1], size, "squash")


def test_sixteen_bit_grey_stays_grey():
    assert (seen(encoded(Image.fromarray(np.full((8, 8), 0x8000, np.uint16)))) == 128).all()


def test_transparency_is_shown_on_white():
    assert (seen(encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 0)))) == 255).all()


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


def test_every_real_format_is_read_and_rotations_come_out_upright(real_data):
    paths = [p for p in (real_data / "image_formats").rglob("*") if p.suffix.lower() in SUFFIXES]
    pictures = {path.name: seen(path.read_bytes(), (24, 32)).astype(int) for path in paths}
    first, *others = [each for name, each in pictures.items() if name.startswith("Landscape_")]
    assert len(others) == 3
    assert all(np.abs(first - other).mean() < 3 for other in others)

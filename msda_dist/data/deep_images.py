"""Images of more than 8 bits a value. Pillow would cut their colours down before we saw them."""

import io
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from msda_dist.data.pixel_rule import Levels, PixelRule

MAX_PIXELS = 100_000_000

_PNG, _TIFF = b"\x89PNG", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000 = b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"
_PNG_DEPTH_AT = 24
_WHITE_IS_ZERO, _RGB = 0, 2
_ALPHAS = 1, 2
_MOST_BANDS = 4


class Deep(NamedTuple):
    colours: np.ndarray
    """[height, width, 1 or 3]"""
    alpha: np.ndarray | None = None
    orientation: int = 1
    is_inverted: bool = False

    def extremes(self) -> Levels:
        values = self.colours
        if values.dtype.kind != "f":
            return Levels("integer", float(values.min()), float(values.max()))
        values = values[np.isfinite(values)]
        return Levels("float", *map(float, (values.min(), values.max()) if values.size else (0, 0)))

    def in_8_bits(self, rule: PixelRule) -> Image.Image:
        bands = _scaled(self.colours, rule.levels_for(self.extremes()))
        bands = 255 - bands if self.is_inverted else bands
        if self.alpha is not None:
            full = 1 if self.alpha.dtype.kind == "f" else np.iinfo(self.alpha.dtype).max
            bands = np.dstack([bands, _scaled(self.alpha, Levels("float", 0, full))])
        image = Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image


def read_deep(content: bytes) -> Deep | None:
    """Return None for a file of 8 bits or fewer. It is not decoded, unless it is JPEG 2000."""
    if content.startswith(_TIFF):
        return _from_tiff(content)
    is_png = content.startswith(_PNG) and content[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"
    if not (is_png or content.startswith((b"P2", b"P5", b"Pf", *_JPEG_2000))):
        return None
    import imagecodecs

    file = Image.open(io.BytesIO(content), formats=["PNG", "JPEG2000", "PPM"])
    check_size(*file.size)
    if file.format == "PPM":
        return None if file.mode == "L" else _split(np.asarray(file))
    values = (imagecodecs.png_decode if is_png else imagecodecs.jpeg2k_decode)(content)
    if values.dtype == np.uint8:
        return None
    return _split(values)._replace(orientation=file.getexif().get(ExifTags.Base.Orientation, 1))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is above the limit of {MAX_PIXELS:,} pixels")


def _from_tiff(content: bytes) -> Deep | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.samplesperpixel > _MOST_BANDS and page.photometric <= _RGB:
            raise ValueError(f"it has {page.samplesperpixel} bands: save the three that matter")
        if page.bitspersample in (1, 2, 4, 8) or page.photometric > _RGB or page.dtype == np.uint8:
            return None
        check_size(page.imagewidth, page.imagelength * page.imagedepth)
        values = page.asarray()
        deep = _split(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values)
        return deep._replace(
            alpha=deep.alpha if set(page.extrasamples) & {*_ALPHAS} else None,
            orientation=int(page.tags.valueof("Orientation", 1)),
            is_inverted=page.photometric == _WHITE_IS_ZERO,
        )


def _split(values: np.ndarray) -> Deep:
    values = np.atleast_3d(values)
    return Deep(values) if values.shape[2] % 2 else Deep(values[..., :-1], values[..., -1:])


def _scaled(values: np.ndarray, levels: Levels) -> np.ndarray:
    """Whole numbers fall into 256 equal bins, so 12 bits lose exactly their lowest four."""
    span, above = levels.white - levels.black, values.astype(np.float32) - levels.black
    is_whole = levels.kind == "integer" and span >= 255
    scaled = above * (256 / (span + 1)) if is_whole else above * (255 / span) + 0.5
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)

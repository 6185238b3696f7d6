"""Images of more than 8 bits a value, which Pillow would reduce to 8 as it decodes them."""

import io
import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from msda_dist.data.libraries import needed_for
from msda_dist.data.pixel_rule import Kind, Levels

MAX_PIXELS = 100_000_000

_PNG, _TIFF = b"\x89PNG", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000 = b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"
_PNG_DEPTH_AT = 24
_WHITE_IS_ZERO, _RGB = 0, 2
_ALPHAS = 1, 2
_MAX_BANDS, _MAX_PAGES = 4, 16
_OUTLYING_PIXELS, _MIN_PIXELS, _SAMPLED_PIXELS = 0.001, 16, 2**20


class HighBitImage(NamedTuple):
    colours: np.ndarray
    """[height, width, 1 or 3]"""
    alpha: np.ndarray | None = None
    orientation: int = 1
    is_inverted: bool = False

    def value_range(self) -> Levels:
        """The range without the outermost pixels, which may be hot or dead."""
        step = math.ceil(math.sqrt(math.prod(self.colours.shape[:2]) / _SAMPLED_PIXELS))
        sample = self.colours[::step, ::step]
        values, bands = sample[np.isfinite(sample)], sample.shape[2]
        kind: Kind = "float" if values.dtype.kind == "f" else "integer"
        if not values.size:
            return Levels(kind, 0, 0)
        pixels = values.size / bands
        outliers = bands * math.ceil(_OUTLYING_PIXELS * pixels) if pixels >= _MIN_PIXELS else 0
        ends = [outliers, values.size - 1 - outliers]
        return Levels(kind, *map(float, np.partition(values, ends)[ends]))

    def to_8_bits(self, levels: Levels) -> Image.Image:
        bands = _scaled(self.colours, levels)
        bands = 255 - bands if self.is_inverted else bands
        if self.alpha is not None:
            full = 1 if self.alpha.dtype.kind == "f" else np.iinfo(self.alpha.dtype).max
            bands = np.dstack([bands, _scaled(self.alpha, Levels("float", 0, full))])
        image = Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image


def read_high_bit(content: bytes) -> HighBitImage | None:
    """Return None for a file of 8 bits or fewer, which only JPEG 2000 is decoded to find out."""
    if content.startswith(_TIFF):
        return _from_tiff(content)
    is_png = content.startswith(_PNG) and content[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1] == b"\x10"
    if not (is_png or content.startswith((b"P2", b"P5", b"Pf", *_JPEG_2000))):
        return None
    file = Image.open(io.BytesIO(content), formats=["PNG", "JPEG2000", "PPM"])
    check_size(*file.size)
    if file.format == "PPM":
        return None if file.mode == "L" else _split_alpha(np.asarray(file))
    with needed_for("A 16-bit PNG or a JPEG 2000", "imagecodecs"):
        import imagecodecs

    values = (imagecodecs.png_decode if is_png else imagecodecs.jpeg2k_decode)(content)
    if values.dtype == np.uint8:
        return None
    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    return _split_alpha(values)._replace(orientation=orientation)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is above the limit of {MAX_PIXELS:,} pixels")


def has_more_pages(content: bytes) -> bool:
    """Whether this is a TIFF with a second page that is neither a smaller copy nor a mask."""
    if not content.startswith(_TIFF):
        return False
    with _opened_tiff(content) as file:
        later = islice(file.pages, 1, _MAX_PAGES)
        return any(not (page.keyframe.is_reduced or page.keyframe.is_mask) for page in later)


def _opened_tiff(content: bytes) -> Any:
    with needed_for("TIFF", "tifffile[codecs]"):
        import tifffile

    return tifffile.TiffFile(io.BytesIO(content))


def _from_tiff(content: bytes) -> HighBitImage | None:
    with _opened_tiff(content) as file:
        page = file.pages.first
        if page.samplesperpixel > _MAX_BANDS and page.photometric <= _RGB:
            raise ValueError(f"it has {page.samplesperpixel} bands: save the three that matter")
        if page.bitspersample in (1, 2, 4, 8) or page.photometric > _RGB or page.dtype == np.uint8:
            return None
        check_size(page.imagewidth, page.imagelength * page.imagedepth)
        values = page.asarray()
        image = _split_alpha(np.moveaxis(values, 0, -1) if page.axes == "SYX" else values)
        return image._replace(
            alpha=image.alpha if set(page.extrasamples) & {*_ALPHAS} else None,
            orientation=int(page.tags.valueof("Orientation", 1)),
            is_inverted=page.photometric == _WHITE_IS_ZERO,
        )


def _split_alpha(values: np.ndarray) -> HighBitImage:
    values = np.atleast_3d(values)
    if values.shape[2] % 2:
        return HighBitImage(values)
    return HighBitImage(values[..., :-1], values[..., -1:])


def _scaled(values: np.ndarray, levels: Levels) -> np.ndarray:
    """Whole numbers fall into 256 equal bins, so 12 bits lose exactly their lowest four."""
    span, above = levels.span, values.astype(np.float32) - levels.black
    is_whole = levels.kind == "integer" and span >= 255
    scaled = above * (256 / (span + 1)) if is_whole else above * (255 / span) + 0.5
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)

"""Image files to the bytes in a shard."""

import io
import warnings
from typing import Literal

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps

from msda_dist.errors import first_line

Fit = Literal["squash", "crop", "pad"]

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm"}
)
MAX_PIXELS = 100_000_000
MAX_FILE_BYTES = 2**30
GREY = 128

# Whatever a file's name says, only these decoders may open it. Others can start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_LOSSLESS_UP_TO = 64
_JPEG_QUALITY = 92


class UnreadableImage(Exception):
    pass


def to_stored(content: bytes, size: int) -> tuple[str, bytes]:
    """A file as a shard holds it: `jpg` or `png`, upright, opaque, shorter side at most `size`.

    A file that is all that already keeps its bytes.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return _to_stored(content, size)
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not an image in a format that we read") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise UnreadableImage(first_line(error)) from None


def _to_stored(content: bytes, size: int) -> tuple[str, bytes]:
    Image.init()
    file = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    if file.width * file.height > MAX_PIXELS:
        raise ValueError(f"{file.width}×{file.height} is above the limit of {MAX_PIXELS:,} pixels")
    image = _as_shown(file)
    scale = size / min(image.size)
    plain = (
        file.mode in ("RGB", "L")
        and not file.has_transparency_data
        and file.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and not getattr(file, "is_animated", False)
    )
    if scale >= 1 and plain and file.format == "PNG":
        return "png", content
    if scale >= 1 and plain and file.format == "JPEG" and _loader_reads(content):
        return "jpg", content
    if scale < 1:
        shrunk = round(image.width * scale), round(image.height * scale)
        image = image.resize(shrunk, Image.Resampling.BICUBIC)
    image.info.clear()
    stored = io.BytesIO()
    if scale >= 1 or size <= _LOSSLESS_UP_TO:
        image.save(stored, "PNG")
        return "png", stored.getvalue()
    image.save(stored, "JPEG", quality=_JPEG_QUALITY)
    return "jpg", stored.getvalue()


def _loader_reads(jpeg: bytes) -> bool:
    """The loader's decoder refuses a few rare layouts of colour that Pillow takes."""
    try:
        simplejpeg.decode_jpeg_header(jpeg, strict=False)
        simplejpeg.decode_jpeg(jpeg, min_height=1, min_width=1, strict=False)
    except (ValueError, KeyError):
        return False
    return True


def _as_shown(file: Image.Image) -> Image.Image:
    """The first frame as a viewer shows it, on white, in 8-bit RGB or grey."""
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to white.
        levels = np.asarray(image)
        grey = (levels.clip(0, 65535) >> 8).astype(np.uint8)
        grey[levels == image.info.get("transparency")] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("L" if image.mode in ("1", "L") else "RGB")

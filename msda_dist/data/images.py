"""Converting a user's image file to the bytes that a shard stores."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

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

# Pillow warns of odd metadata, and of large images, for which we have our own limit. The filter is
# global because `catch_warnings` is not safe in the threads that read images for predictions.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImage(Exception):
    pass


class Stored(NamedTuple):
    suffix: str
    content: bytes
    pixels: np.ndarray
    """The RGB pixels before any loss to JPEG. They are equal in every lossless format."""
    shrinking: float
    """The original's shorter side over the stored one's."""


def to_stored(content: bytes, size: int) -> Stored:
    """Convert a file to an upright, opaque `jpg` or `png` whose shorter side is at most `size`.

    A file that is all that already keeps its bytes.
    """
    with _as_unreadable():
        Image.init()
        file = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
        _check_size(file)
        shrinking = max(1, min(file.size) / size)
        if shrinking == 1 and _is_plain(file):
            if file.format == "PNG":
                return Stored("png", content, np.asarray(file.convert("RGB")), 1)
            with suppress(ValueError, KeyError):  # The loader's decoder takes less than Pillow.
                simplejpeg.decode_jpeg_header(content)
                return Stored("jpg", content, simplejpeg.decode_jpeg(content), 1)
        file.draft(None, (2 * size, 2 * size))  # A large JPEG decodes faster at a smaller size.
        image = _as_shown(file)
        if shrinking > 1:
            scale = size / min(image.size)
            shrunk = round(image.width * scale), round(image.height * scale)
            image = image.resize(shrunk, Image.Resampling.BICUBIC)
        image.info.clear()
        lossless = shrinking == 1 or size <= _LOSSLESS_UP_TO
        image.save(stored := io.BytesIO(), "PNG" if lossless else "JPEG", quality=_JPEG_QUALITY)
        pixels = np.asarray(image.convert("RGB"))
        return Stored("png" if lossless else "jpg", stored.getvalue(), pixels, shrinking)


def as_file(image: Image.Image) -> bytes:
    """Encode an image. An unchanged one gives its file's bytes, so both get the same prediction."""
    with _as_unreadable():
        _check_size(image)
        with suppress(AttributeError, OSError), Image.open(image.filename) as file:  # type: ignore[attr-defined]
            if (file.size, file.mode, file.tobytes()) == (image.size, image.mode, image.tobytes()):
                return Path(file.filename).read_bytes()  # type: ignore[arg-type]
        _as_shown(image).save(shown := io.BytesIO(), "PPM")
        return shown.getvalue()


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage("not an image in a format that we read") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"above the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise UnreadableImage(first_line(error)) from None


def _check_size(image: Image.Image) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is above the limit of {MAX_PIXELS:,} pixels")


def _is_plain(file: Image.Image) -> bool:
    return (
        file.format in ("JPEG", "PNG")
        and file.mode in ("RGB", "L")
        and not file.has_transparency_data
        and file.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and not getattr(file, "is_animated", False)
    )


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

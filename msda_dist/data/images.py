"""Converting a user's image file to the bytes that a shard stores."""

import hashlib
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageOps

from msda_dist.data.deep_images import MAX_PIXELS, check_size, read_deep
from msda_dist.data.pixel_rule import Levels, PixelRule
from msda_dist.errors import first_line

Fit = Literal["squash", "crop", "pad"]

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpx", ".jpf"}
)
MAX_FILE_BYTES = 2**30
GREY = 128

# Whatever a file's name says, only these decoders may open it. Others can start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000", "HEIF")
_LOSSLESS_UP_TO = 64
_JPEG_QUALITY = 92
_FLAT_RANGE, _OUTLIERS, _LEAST_PIXELS = 24, 0.002, 64
"""An image is nearly flat if each band, without its outliers, spans no more levels than this."""
_TIFF_MODES = "L", "RGB", "RGBA", "CMYK", "F"
_MANY = 0.2
_USUAL = PixelRule()

# Pillow warns of odd metadata, and of large images, for which we have our own limit. The filter is
# global because `catch_warnings` is not safe in the threads that read images for predictions.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class UnreadableImage(Exception):
    pass


class Stored(NamedTuple):
    suffix: str
    content: bytes
    pixels: np.ndarray
    """The RGB pixels before any loss to JPEG. They are equal in every lossless format."""
    shrinking: float
    """The original's shorter side over the stored one's."""
    is_veiled: bool = False
    """Whether most of it was partly transparent, as if its alpha were really another band."""

    def is_flat(self) -> bool:
        counts = np.array(Image.fromarray(self.pixels).histogram()).reshape(3, 256)
        below = counts.cumsum(1) / (total := counts[0].sum())
        span = (below < 1 - _OUTLIERS).sum(1) - (below <= _OUTLIERS).sum(1)
        return bool(total >= _LEAST_PIXELS and span.max() <= _FLAT_RANGE)


def content_hash(pixels: np.ndarray) -> int:
    """What a shard's index holds of `Stored.pixels`."""
    digest = hashlib.sha256(b"%d " % len(pixels) + pixels.tobytes()).digest()
    return int.from_bytes(digest[:8], "little")


def extremes_of(content: bytes) -> Levels | None:
    """The least and the greatest value of an image of more than 8 bits."""
    with suppress(UnreadableImage), _as_unreadable():  # Storing it will say why.
        return deep.extremes() if (deep := read_deep(content)) else None
    return None


def to_stored(content: bytes, size: int, rule: PixelRule | None = _USUAL) -> Stored:
    """Convert a file to an upright, opaque `jpg` or `png` whose shorter side is at most `size`.

    A file that is all that already keeps its bytes.
    """
    with _as_unreadable():
        deep = read_deep(content) if rule else None
        file = deep.in_8_bits(rule) if deep and rule else _opened(content)
        check_size(*file.size)
        shrinking = max(1, min(file.size) / size)
        to_srgb = _to_srgb(file.info.get("icc_profile"), _colour_mode(file)) if rule else None
        if shrinking == 1 and _is_plain(file) and not to_srgb:
            if file.format == "PNG":
                return Stored("png", content, np.asarray(file.convert("RGB")), 1)
            with suppress(ValueError, KeyError):  # The loader's decoder takes less than Pillow.
                simplejpeg.decode_jpeg_header(content)
                return Stored("jpg", content, simplejpeg.decode_jpeg(content), 1)
        file.draft(None, (2 * size, 2 * size))  # A large JPEG decodes faster at a smaller size.
        image, is_veiled = _as_shown(file, to_srgb, drop_alpha=bool(rule and rule.drop_alpha))
        if shrinking > 1:
            scale = size / min(image.size)
            shrunk = round(image.width * scale), round(image.height * scale)
            image = image.resize(shrunk, Image.Resampling.BICUBIC)
        image.info.clear()
        lossless = shrinking == 1 or size <= _LOSSLESS_UP_TO
        image.save(stored := io.BytesIO(), "PNG" if lossless else "JPEG", quality=_JPEG_QUALITY)
        pixels = np.asarray(image.convert("RGB"))
        return Stored("png" if lossless else "jpg", stored.getvalue(), pixels, shrinking, is_veiled)


def as_file(image: Image.Image) -> bytes:
    """Encode an image. An unchanged one gives its file's bytes, so both get the same prediction."""
    with _as_unreadable():
        check_size(*image.size)
        with suppress(AttributeError, OSError), Image.open(image.filename) as file:  # type: ignore[attr-defined]
            if (file.size, file.mode, file.tobytes()) == (image.size, image.mode, image.tobytes()):
                return Path(file.filename).read_bytes()  # type: ignore[arg-type]
        image = ImageOps.exif_transpose(image)
        is_odd = image.mode not in _TIFF_MODES or "transparency" in image.info
        if is_odd and not image.mode.startswith("I"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(copy := io.BytesIO(), "TIFF", compression="raw")
        return copy.getvalue()


def _opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=_decoders())


@cache
def _decoders() -> list[str]:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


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


def _is_plain(file: Image.Image) -> bool:
    return (
        file.format in ("JPEG", "PNG")
        and file.mode in ("RGB", "L")
        and not file.has_transparency_data
        and file.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and not getattr(file, "is_animated", False)
    )


def _colour_mode(image: Image.Image) -> str:
    return "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"


@lru_cache(16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the colours are sRGB already. A viewer too ignores a profile that does not fit."""
    with suppress(ImageCms.PyCMSError, OSError):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        if "srgb" not in ImageCms.getProfileDescription(own).lower():
            return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _as_shown(
    file: Image.Image, to_srgb: ImageCms.ImageCmsTransform | None, drop_alpha: bool
) -> tuple[Image.Image, bool]:
    """The first frame as a viewer shows it, on white, in 8-bit RGB or grey; and if it is veiled."""
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Only without a rule. Pillow would clip 16 bits to white.
        levels = np.asarray(image)
        grey = (levels.clip(0, 65535) >> 8).astype(np.uint8)
        grey[levels == image.info.get("transparency")] = 255
        return Image.fromarray(grey), False
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if to_srgb:
        image = to_srgb.apply(image.convert(_colour_mode(image)))
    if alpha is None or drop_alpha:
        return image.convert("L" if image.mode in ("1", "L") else "RGB"), False
    (image := image.convert("RGBA")).putalpha(alpha)
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return on_white.convert("RGB"), 2 * sum(alpha.histogram()[1:255]) > alpha.width * alpha.height


def pixel_warnings(where: str, count: int, flat: int, veiled: int) -> Iterator[str]:
    """Warnings about `count` images, of which some are nearly flat and some veiled."""
    many = max(1, _MANY * count)
    if veiled >= many:
        yield (
            f"{veiled:,} of the {count:,} images of {where} are partly transparent nearly "
            "everywhere, and were put on white. If their fourth band is no transparency but, "
            "say, infrared, give --drop-alpha."
        )
    if flat >= many:
        yield (
            f"{flat:,} of the {count:,} images of {where} are nearly flat: black, white or of one "
            "colour. Look at them. If they have more than 8 bits, give --levels BLACK,WHITE."
        )

"""Converting a user's image file to the bytes that a shard stores."""

import hashlib
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageOps

from msda_dist.data.high_bit_images import (
    MAX_PIXELS,
    HighBitImage,
    check_size,
    has_more_pages,
    read_high_bit,
)
from msda_dist.data.libraries import MissingLibrary, needed_for
from msda_dist.data.oddities import Oddity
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
_OUTLIERS, _MIN_PIXELS = 0.002, 64
_FLAT_RANGE = 24
"""An image is nearly flat if each band, without its outliers, spans no more levels than this."""
_PNG_MODES, _TIFF_MODES = ("L", "RGB", "RGBA"), ("CMYK", "F")
_HEIF_BRANDS = b"hei", b"hev", b"mif1", b"msf1"
_FAR_OUTSIDE = 0.25
_DEFAULT_RULE = PixelRule()

# Pillow warns of odd metadata, and of large images, for which we have our own limit. The filter is
# global because `catch_warnings` is not safe in the threads of a program that serves a model.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class UnreadableImage(Exception):
    pass


class StoredImage(NamedTuple):
    suffix: str
    content: bytes
    pixels: np.ndarray
    """The RGB pixels before any loss to JPEG, which are equal in every lossless format."""
    shrinking: float
    """The original's shorter side over the stored one's."""
    seen: frozenset[Oddity] = frozenset()
    """The oddities that the conversion noticed."""

    def oddities(self) -> frozenset[Oddity]:
        counts = np.array(Image.fromarray(self.pixels).histogram()).reshape(3, 256)
        below = counts.cumsum(1) / (total := counts[0].sum())
        span = (below < 1 - _OUTLIERS).sum(1) - (below <= _OUTLIERS).sum(1)
        is_flat = total >= _MIN_PIXELS and span.max() <= _FLAT_RANGE
        return self.seen | {Oddity.FLAT} if is_flat else self.seen


def content_hash(pixels: np.ndarray) -> int:
    """The hash of `StoredImage.pixels` that a shard's index holds."""
    digest = hashlib.sha256(b"%d " % len(pixels) + pixels.tobytes()).digest()
    return int.from_bytes(digest[:8], "little")


def high_bit_range(content: bytes) -> Levels | None:
    """Return the range of an image of more than 8 bits. A missing library raises here, early."""
    with suppress(UnreadableImage), _as_unreadable():  # Storing it will say why.
        _prepare_for_heic(content)
        return high_bit.value_range() if (high_bit := read_high_bit(content)) else None
    return None


def to_stored(content: bytes, size: int, rule: PixelRule = _DEFAULT_RULE) -> StoredImage:
    """Convert a file to an upright, opaque `jpg` or `png` whose shorter side is at most `size`.

    A file that is all that already keeps its bytes.
    """
    with _as_unreadable():
        high_bit = None if rule.top_byte else read_high_bit(content)
        file, seen = _with_levels(high_bit, rule) if high_bit else (_open(content), set())
        check_size(*file.size)
        shrinking = max(1, min(file.size) / size)
        profile = None if rule.top_byte else file.info.get("icc_profile")
        to_srgb = _to_srgb(profile, _colour_mode(file))
        if shrinking == 1 and _is_plain(file) and not to_srgb:
            if file.format == "PNG":
                return StoredImage("png", content, np.asarray(file.convert("RGB")), 1)
            with suppress(ValueError, KeyError):  # The loader's decoder takes less than Pillow.
                simplejpeg.decode_jpeg_header(content)
                return StoredImage("jpg", content, simplejpeg.decode_jpeg(content), 1)
        if _has_more_frames(file, content):
            seen.add(Oddity.PAGES)
        file.draft(None, (2 * size, 2 * size))  # A large JPEG decodes faster at a smaller size.
        image, mostly_translucent = _as_shown(file, to_srgb, rule.drop_alpha)
        if mostly_translucent:
            seen.add(Oddity.TRANSLUCENT)
        if shrinking > 1:
            scale = size / min(image.size)
            shrunk = round(image.width * scale), round(image.height * scale)
            image = image.resize(shrunk, Image.Resampling.BICUBIC)
        image.info.clear()
        lossless = shrinking == 1 or size <= _LOSSLESS_UP_TO
        image.save(stored := io.BytesIO(), "PNG" if lossless else "JPEG", quality=_JPEG_QUALITY)
        pixels = np.asarray(image.convert("RGB"))
        suffix = "png" if lossless else "jpg"
        return StoredImage(suffix, stored.getvalue(), pixels, shrinking, frozenset(seen))


def as_file(image: Image.Image) -> bytes:
    """Encode an image. An unchanged one gives its file's bytes, so both get the same prediction."""
    with _as_unreadable():
        check_size(*image.size)
        with suppress(AttributeError, OSError), Image.open(image.filename) as file:  # type: ignore[attr-defined]
            if (file.size, file.mode, file.tobytes()) == (image.size, image.mode, image.tobytes()):
                return Path(file.filename).read_bytes()  # type: ignore[arg-type]
        image = ImageOps.exif_transpose(image)
        is_odd = image.mode not in _PNG_MODES + _TIFF_MODES or "transparency" in image.info
        if is_odd and not image.mode.startswith("I"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        if image.mode in _PNG_MODES:
            image.save(copy := io.BytesIO(), "PNG", compress_level=0)
        else:
            image.save(copy := io.BytesIO(), "TIFF", compression="raw")
        return copy.getvalue()


def _open(content: bytes) -> Image.Image:
    if not any(content[:4096]):
        raise ValueError("it is empty, as a cloud drive's placeholder or a cut copy is")
    if content[:64].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ValueError("it is a web page, as a failed download leaves")
    _prepare_for_heic(content)
    Image.init()
    return Image.open(io.BytesIO(content), formats=[n for n in _FORMATS if n in Image.OPEN])


def _prepare_for_heic(content: bytes) -> None:
    """HEIC and AVIF share a container, whose first box lists its brands. Pillow reads AVIF."""
    brands = content[8 : min(int.from_bytes(content[:4]), 256)]
    if content[4:8] == b"ftyp" and brands.startswith(_HEIF_BRANDS) and b"avi" not in brands:
        with needed_for("HEIC", "msda-dist[heic]"):
            from pillow_heif import register_heif_opener

        register_heif_opener()


def _with_levels(high_bit: HighBitImage, rule: PixelRule) -> tuple[Image.Image, set[Oddity]]:
    levels = rule.levels_for(values := high_bit.value_range())
    oddities = set() if rule.known(values.kind) else {Oddity.NO_LEVELS}
    if not rule.fixed and not levels.holds(values, _FAR_OUTSIDE):
        oddities.add(Oddity.CLIPPED)
    return high_bit.to_8_bits(levels), oddities


def _has_more_frames(file: Image.Image, content: bytes) -> bool:
    """The later frames of a phone's JPEG (MPO) are previews and gain maps."""
    if file.format in (None, "TIFF"):
        return has_more_pages(content)
    return file.format != "MPO" and getattr(file, "is_animated", False)


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except MissingLibrary:
        raise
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
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        if "srgb" not in ImageCms.getProfileDescription(embedded).lower():
            return ImageCms.buildTransform(embedded, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _as_shown(
    file: Image.Image, to_srgb: ImageCms.ImageCmsTransform | None, drop_alpha: bool
) -> tuple[Image.Image, bool]:
    """Return the first frame as a viewer shows it: upright, on white, in 8-bit RGB or grey.

    The second value says whether most of its pixels are partly transparent.
    """
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Only under `top_byte`. Pillow would clip 16 bits to white.
        levels = np.asarray(image)
        grey = (levels.clip(0, 65535) >> 8).astype(np.uint8)
        grey[levels == image.info.get("transparency")] = 255
        return Image.fromarray(grey), False
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if to_srgb:
        image = to_srgb.apply(image.convert(_colour_mode(image)))
    if alpha is None or drop_alpha:
        return image.convert("L" if image.mode in ("1", "L") else "RGB"), False
    image = image.convert("RGBA")
    image.putalpha(alpha)
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return on_white.convert("RGB"), 2 * sum(alpha.histogram()[1:255]) > alpha.width * alpha.height

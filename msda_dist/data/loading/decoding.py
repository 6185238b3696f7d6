"""The bytes in a shard to the network's input. This is all of the evaluation transform."""

import io

import numpy as np
import simplejpeg
import torch
import torch.nn.functional as F
from PIL import Image

from msda_dist.data.images import GREY, Fit

Window = tuple[slice, slice]


def to_input(stored: bytes, height_width: tuple[int, int], fit: Fit) -> np.ndarray:
    """uint8 [height, width, 3]."""
    pixels = _jpeg(stored, height_width) if is_jpeg(stored) else _png(stored)
    taken, filled = placement(pixels.shape[:2], height_width, fit)
    if fit == "pad":
        canvas = np.full((*height_width, 3), GREY, np.uint8)
        canvas[filled] = _resized(pixels, *canvas[filled].shape[:2])
        return canvas
    resized = _resized(pixels[taken], *height_width)
    return resized if resized.shape[2] == 3 else np.concatenate([resized] * 3, 2)


def placement(have: tuple[int, int], want: tuple[int, int], fit: Fit) -> tuple[Window, Window]:
    """The part of an image that is taken, and the part of the input that it fills."""
    taken: tuple[float, float] = have
    filled: tuple[float, float] = want
    scales = want[0] / have[0], want[1] / have[1]
    if fit == "crop":
        taken = want[0] / max(scales), want[1] / max(scales)
    elif fit == "pad":
        filled = have[0] * min(scales), have[1] * min(scales)
    return (
        (_middle(taken[0], have[0]), _middle(taken[1], have[1])),
        (_middle(filled[0], want[0]), _middle(filled[1], want[1])),
    )


def is_jpeg(stored: bytes) -> bool:
    return stored.startswith(b"\xff\xd8")


def _jpeg(stored: bytes, height_width: tuple[int, int]) -> np.ndarray:
    """An image of twice the wanted size or more is decoded smaller, as Pillow's `draft` does."""
    height, width, *_ = simplejpeg.decode_jpeg_header(stored, strict=False)
    room = min(height // height_width[0], width // height_width[1])
    divisor = next(each for each in (8, 4, 2, 1) if each <= max(room, 1))
    return simplejpeg.decode_jpeg(
        stored, min_height=-(-height // divisor), min_width=-(-width // divisor), strict=False
    )


def _png(stored: bytes) -> np.ndarray:
    return np.atleast_3d(np.array(Image.open(io.BytesIO(stored), formats=("PNG",))))


def _middle(length: float, whole: int) -> slice:
    kept = max(1, round(length))
    return slice((whole - kept) // 2, (whole - kept) // 2 + kept)


def _resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pillow's bilinear filter, to within two levels, and several times faster."""
    if pixels.shape[:2] == (height, width):
        return pixels
    planes = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    planes = F.interpolate(planes, (height, width), mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0).numpy()

"""Decoding and resizing a stored image to the network's input: the whole evaluation transform.

This runs on the host, or with `Encoded` on the device, for GPUs that have too few cores beside
them.
"""

import io
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import simplejpeg
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from msda_dist import devices
from msda_dist.data.images import GREY, Fit

Window = tuple[slice, slice]


def to_input(stored: bytes, height_width: tuple[int, int], fit: Fit) -> np.ndarray:
    """Return uint8 [height, width, 3]."""
    pixels = _jpeg(stored, height_width) if is_jpeg(stored) else _png(stored)
    taken, filled = placement(pixels.shape[:2], height_width, fit)
    if fit == "pad":
        canvas = np.full((*height_width, 3), GREY, np.uint8)
        canvas[filled] = _resized(pixels, *canvas[filled].shape[:2])
        return canvas
    resized = _resized(pixels[taken], *height_width)
    return resized if resized.shape[2] == 3 else np.concatenate([resized] * 3, 2)


def placement(have: tuple[int, int], want: tuple[int, int], fit: Fit) -> tuple[Window, Window]:
    """Return the region of an image that is taken, and the region of the input that it fills."""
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
    """This matches Pillow's bilinear filter to within two levels, and is several times faster."""
    if pixels.shape[:2] == (height, width):
        return pixels
    planes = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    planes = F.interpolate(planes, (height, width), mode="bilinear", antialias=True)
    return planes[0].permute(1, 2, 0).numpy()


class Encoded:
    """Stands in for uint8 images [n, height, width, 3] until they reach the device."""

    def __init__(self, stored: Sequence[bytes], height_width: tuple[int, int], fit: Fit) -> None:
        self._count, self._height_width, self._fit = len(stored), height_width, fit
        self._jpegs = {row: bytearray(each) for row, each in enumerate(stored) if is_jpeg(each)}
        # No GPU decodes PNG.
        self._others = {
            row: to_input(each, height_width, fit)
            for row, each in enumerate(stored)
            if row not in self._jpegs
        }

    def decode(self, device: torch.device) -> Tensor:
        shape = (self._count, *self._height_width, 3)
        images = torch.full(shape, GREY, dtype=torch.uint8, device=device)
        if self._others:
            pixels = torch.stack([torch.from_numpy(each) for each in self._others.values()])
            images[list(self._others)] = pixels.to(device)
        by_size: dict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
        for row, planes in zip(self._jpegs, self._decoded_jpegs(device), strict=True):
            by_size[planes.shape[1:]][row] = planes
        for (height, width), group in by_size.items():
            taken, filled = placement((height, width), self._height_width, self._fit)
            planes = torch.stack(list(group.values()))[..., *taken].float()
            size = [window.stop - window.start for window in filled]
            planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
            images[list(group), *filled] = planes.round().byte().permute(0, 2, 3, 1)
        return images

    def _decoded_jpegs(self, device: torch.device) -> list[Tensor]:
        from torchvision.io import decode_jpeg

        if not self._jpegs:
            return []
        files = [torch.frombuffer(each, dtype=torch.uint8) for each in self._jpegs.values()]
        # nvJPEG writes at once, perhaps into freed memory that this stream's queued kernels have
        # yet to read. Its hardware engine ignores streams, so the host must wait.
        devices.synchronize_stream(device)
        with warnings.catch_warnings(action="ignore"):  # torchvision 0.29 deprecates this call.
            return decode_jpeg(files, "RGB", device)

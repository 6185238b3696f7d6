"""Decoding JPEGs on the training device, for GPUs that have too few cores beside them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.data.images import GREY, Fit
from msda_dist.data.loading.decoding import is_jpeg, placement, to_input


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
            size = [part.stop - part.start for part in filled]
            planes = F.interpolate(planes, size, mode="bilinear", antialias=True)
            images[list(group), *filled] = planes.round().byte().permute(0, 2, 3, 1)
        return images

    def _decoded_jpegs(self, device: torch.device) -> list[Tensor]:
        from torchvision.io import decode_jpeg

        files = [torch.frombuffer(each, dtype=torch.uint8) for each in self._jpegs.values()]
        if device.type == "cuda":
            # nvJPEG writes at once, perhaps into freed memory that this stream's queued kernels
            # have yet to read. Its hardware engine ignores streams, so the host must wait.
            torch.cuda.current_stream(device).synchronize()
        with warnings.catch_warnings(action="ignore"):  # Deprecated since torchvision 0.29.
            return decode_jpeg(files, "RGB", device) if files else []

"""Sending small arrays from the host to the training device without waiting for it."""

import numpy as np
import torch
from torch import Tensor


def beside(images: Tensor, values: np.ndarray) -> Tensor:
    """`values` on the device of `images`; real numbers become float32."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if tensor.is_floating_point():
        tensor = tensor.float()
    if images.is_cuda:
        tensor = tensor.pin_memory()
    return tensor.to(images.device, non_blocking=True)

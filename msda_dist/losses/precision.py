"""Losses are computed in fp32 or better, whatever precision the network ran in."""

import torch
from torch import Tensor


def precise(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))

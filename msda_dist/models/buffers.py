"""Reading a buffer that the same loss then updates."""

import torch
from torch import Tensor


@torch.library.custom_op("msda_dist::value_of", mutates_args=())
def value_of(buffer: Tensor) -> Tensor:
    """A copy that a compiled backward pass keeps. It would redo a `clone` from the new values."""
    return buffer.clone()


value_of.register_fake(lambda buffer: torch.empty_like(buffer))

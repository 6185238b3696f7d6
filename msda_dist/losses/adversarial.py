"""The parts of a domain adversary."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from msda_dist.losses.precision import precise


def reverse_gradient(values: Tensor, scale: Tensor | float) -> Tensor:
    """Pass `values` on, and multiply their gradient by `−scale` on the way back."""
    fixed = values.detach()
    return fixed - scale * (values - fixed)


def adversarial_ramp(progress: Tensor) -> Tensor:
    """A factor that rises from 0 to nearly 1 as `progress` goes from 0 to 1."""
    return 2 / (1 + torch.exp(-10 * progress)) - 1


def source_weights(scores: Tensor) -> Tensor:
    """Positive weights with mean 1, from the scores [Ns] of the whole source batch."""
    return len(scores) * precise(scores).softmax(0)


def domain_loss(source: Tensor, target: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """−mean(w log D(source)) − mean(log(1 − D(target))), from the logits [rows] of D."""
    source_term = weights * -F.logsigmoid(precise(source))
    return source_term.mean() - F.logsigmoid(-precise(target)).mean()


def gradient_penalty(critic: Callable[[Tensor], Tensor], points: Tensor) -> Tensor:
    """mean((|∇critic| − 1)²) at `points` [rows, width], for a critic with one output per row.

    The penalty's gradient is a double backward. Unlike `torch.autograd.grad`, this form compiles.
    """
    slopes = torch.func.grad(lambda at: critic(at).sum())(points)
    return ((precise(slopes).square().sum(1) + 1e-12).sqrt() - 1).square().mean()

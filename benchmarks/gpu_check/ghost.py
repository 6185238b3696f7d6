"""Eight compiled ghost groups on one GPU, at the size of `minidomainnet`'s whole batch."""

import json
import sys

from benchmarks.gpu_check import speed
from benchmarks.gpu_check.jobs import output_of
from benchmarks.gpu_check.outcomes import require

GROUPS = 8
TOLERANCE = 0.01
"""Of a tensor's norm. Rounding to bf16 costs about 0.002."""


def is_batch_norm_on_each_group(host):
    errors = json.loads(output_of(host, "layer", __name__, [host.device]))
    host.note({"relative_errors": errors})
    wrong = [name for name, error in errors.items() if not error < TOLERANCE]
    require(not wrong, f"These are not stock BatchNorm's: {', '.join(wrong)}.")
    return {"summary": f"within {max(errors.values()):.1g} of stock BatchNorm"}


def errors_of_the_largest_layer(device):
    """ResNet-18's first norm in bf16, against stock BatchNorm in fp32 on one group at a time."""
    import torch

    from msda_dist.models.norm import GhostNorm, set_ghost_groups

    size = speed.RESNET18
    rows, side = (size.source_batch, size.pixels // 2) if device == "cuda" else (2 * GROUPS, 8)
    torch.manual_seed(0)
    # Every row has a mean of its own, so that wrong groups give wrong statistics.
    means = torch.linspace(0, 4, rows, device=device).view(-1, 1, 1, 1)
    inputs, upstream = torch.randn(2, rows, side, side, 64, device=device).permute(0, 1, 4, 2, 3)
    inputs, upstream = (inputs + means).bfloat16(), upstream.bfloat16()

    def observed(norms, run, dtype):
        given = inputs.to(dtype, copy=True).requires_grad_()
        (outputs := run(given)).backward(upstream.to(outputs.dtype))
        return {
            "outputs": outputs.detach(),
            "input gradient": given.grad,
            "weight gradient": sum(norm.weight.grad for norm in norms),
            "running mean": sum(norm.running_mean for norm in norms) / len(norms),
            "running variance": sum(norm.running_var for norm in norms) / len(norms),
        }

    def in_turn(given):
        return torch.cat([norm(x) for norm, x in zip(stock, given.chunk(GROUPS), strict=True)])

    first, *stock = (torch.nn.BatchNorm2d(64, device=device) for _ in range(1 + GROUPS))
    set_ghost_groups(ghost := GhostNorm(first), GROUPS)
    backend = "inductor" if device == "cuda" else "aot_eager"
    found = observed([ghost], torch.compile(ghost, backend=backend, fullgraph=True), torch.bfloat16)
    expected = observed(stock, in_turn, torch.float32)
    return {
        name: float((found[name] - each).norm() / each.norm()) for name, each in expected.items()
    }


CHECKS = {
    "ghost": {
        "one layer": is_batch_norm_on_each_group,
        **speed.checks(
            speed.RESNET18, {"compiled": [speed.COMPILED, f"model.ghost_groups={GROUPS}"]}
        ),
    }
}

if __name__ == "__main__":
    print(json.dumps(errors_of_the_largest_layer(sys.argv[1])))

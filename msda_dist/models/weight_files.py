"""Reading weights from a file, without running any code that it may hold."""

import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from msda_dist.errors import InputError, first_line, is_passing

# Wrappers' prefixes, then the transformers layouts of a ResNet and of a ViT in timm's names.
_RENAMINGS = (
    (r"^(module\.|_orig_mod\.|backbone\.net\.|resnet\.|vit\.|dinov2\.)+", ""),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda stage: f"layer{int(stage[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda layer: f".conv{int(layer[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda layer: f".bn{int(layer[1]) + 1}"),
    (r"\.shortcut\.convolution", ".downsample.0"),
    (r"\.shortcut\.normalization", ".downsample.1"),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense", ".attn.proj"),
    (r"\.intermediate\.dense", ".mlp.fc1"),
    (r"\.output\.dense", ".mlp.fc2"),
    (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
    (r"\.layernorm_before", ".norm1"),
    (r"\.layernorm_after", ".norm2"),
    (r"^layernorm\.", "norm."),
)
_TRUNK_LAYER = re.compile(r"(layer\d+|blocks|stages|features)\.\d")


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give `true`, `false` or a weights file.")
    try:
        if path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        for wrapper in ("state_dict", "model"):
            stored = stored.get(wrapper, stored)  # type: ignore[assignment]
        return _fused({_renamed(name): t for name, t in stored.items() if isinstance(t, Tensor)})
    except Exception as error:  # Both readers raise many types on a file that is not theirs.
        if isinstance(error, OSError) and is_passing(error):
            raise
        raise InputError(
            f"Cannot read weights from {path} ({first_line(error).partition('. ')[0]}). "
            "Give a .safetensors file, or a state dict of tensors saved by torch.save."
        ) from None


def load_weights(net: nn.Module, weights: Mapping[str, Tensor], origin: str) -> None:
    """Fill all of `net`. A classifier's tensors are passed over; a deeper network's are refused."""
    state, weights = net.state_dict(), _with_positions_for(net, weights)
    needed = [name for name in state if not name.endswith("num_batches_tracked")]
    wrong = [n for n in needed if n not in weights or weights[n].shape != state[n].shape]
    wrong += [name for name in weights if name not in state and _TRUNK_LAYER.match(name)]
    if wrong:
        raise InputError(
            f"The weights in {origin} do not fit the backbone: {len(wrong)} tensors are missing, "
            f"left over or of another shape, such as {wrong[0]}. Name their own backbone."
        )
    net.load_state_dict(state | {name: weights[name] for name in needed})


def fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _fused(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm keeps an attention's three projections in one layer."""
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    return weights


def _with_positions_for(net: Any, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A ViT's square grid of position embeddings, resampled for this image size."""
    stored, wanted = weights.get("pos_embed"), getattr(net, "pos_embed", None)
    if stored is None or wanted is None or stored.dim() != 3 or stored.shape == wanted.shape:
        return weights
    from timm.layers import resample_abs_pos_embed

    grid = net.patch_embed.grid_size
    extra = wanted.shape[1] - math.prod(grid)
    if math.isqrt(count := stored.shape[1] - extra) ** 2 != count:
        return weights
    resampled = resample_abs_pos_embed(stored, grid, num_prefix_tokens=extra, antialias=False)
    return {**weights, "pos_embed": resampled}


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name

"""Reading weights from a file, without running any code that it may hold."""

import hashlib
import math
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from msda_dist.errors import InputError, first_line, is_transient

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
_USUAL_PREFIXES = "state_dict.", "model.", "model/backbone."
_MAX_PREFIX_DEPTH, _KEYS_SHOWN = 6, 3
_COUNTER = "num_batches_tracked"

Weights = Mapping[str, Tensor]


def read_weights(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file, under the keys that lead to it, joined by dots."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give `true`, `false`, a weights file or a model.")
    try:
        stored = load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
        tensors = dict(_tensors_in(stored))
        if not tensors:
            raise ValueError("it has no dictionary of tensors")
        return tensors
    except Exception as error:  # Both readers raise many types on a file that is not theirs.
        if isinstance(error, OSError) and is_transient(error):
            raise
        raise InputError(
            f"Cannot read weights from {path} ({first_line(error).partition('. ')[0]}). "
            "Give a .safetensors file, or a state dict of tensors saved by torch.save."
        ) from None


def _unpickled(path: Path) -> Any:
    """Trainers save their options beside the weights. Those become objects that do nothing."""
    names = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [(_stand_in(name), name) for name in names]
    with safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    class StandIn:
        def __new__(cls, *_: Any) -> Any:
            # torch's reader fills no mapping but the plain kinds.
            return OrderedDict() if name.lower().endswith("dict") else super().__new__(cls)

        def __setstate__(self, state: Any) -> None:
            pass

    return StandIn


def _tensors_in(tree: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in tree.items() if isinstance(tree, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors_in(value, f"{prefix}{key}.")


def load_weights(net: nn.Module, stored: Weights, origin: str) -> str:
    """Fill all of `net`, and return the prefix under which its tensors were.

    A classifier's tensors are passed over; a deeper network's are refused.
    """
    state = net.state_dict()
    needed = {name: tensor for name, tensor in state.items() if not name.endswith(_COUNTER)}
    closest: tuple[list[str], Weights] = list(needed), stored
    for prefix in _prefixes(stored, len(needed)):
        below = {k.removeprefix(prefix): t for k, t in stored.items() if k.startswith(prefix)}
        weights = _matched_by_order(below, needed) or _with_fused_qkv(
            {_renamed(k): t for k, t in below.items()}
        )
        weights = _with_positions_for(net, weights)
        wrong = [n for n in needed if n not in weights or weights[n].shape != needed[n].shape]
        wrong += [name for name in weights if name not in state and _TRUNK_LAYER.match(name)]
        if not wrong:
            net.load_state_dict(state | {name: weights[name] for name in needed})
            return prefix
        if len(wrong) < len(closest[0]):
            closest = wrong, weights
    wrong, weights = closest
    found = [name for name in wrong if name in weights] or list(stored)
    wanted = [name for name in wrong if name in needed] or list(needed)
    raise InputError(
        f"The weights in {origin} do not fit the backbone: {len(wrong)} tensors are missing, "
        f"left over or of another shape, such as {wrong[0]}. Name their own backbone.\n"
        f"  Found:  {_shown(found, {**stored, **weights})}\n  Wanted: {_shown(wanted, needed)}"
    )


def _prefixes(stored: Weights, min_tensors: int) -> list[str]:
    """The prefixes with enough tensors below them: the usual ones, and then in the file's order."""
    counts = Counter(
        "".join(f"{part}." for part in parts[:depth])
        for parts in (name.split(".") for name in stored)
        for depth in range(min(len(parts), _MAX_PREFIX_DEPTH + 1))
    )
    found = [prefix for prefix, count in counts.items() if count >= min_tensors or not prefix]
    return sorted(found, key=lambda prefix: prefix != "" and not prefix.startswith(_USUAL_PREFIXES))


def _matched_by_order(stored: Weights, needed: Weights) -> Weights | None:
    """The layers of a network that was wrapped in `nn.Sequential` have numbers for names."""
    tensors = {name: tensor for name, tensor in stored.items() if not name.endswith(_COUNTER)}

    def outline(weights: Weights) -> list[tuple[str, torch.Size]]:
        return [(name.rpartition(".")[2], tensor.shape) for name, tensor in weights.items()]

    is_numbered = all(name.partition(".")[0].isdecimal() for name in tensors)
    is_same = is_numbered and outline(tensors) == outline(needed)
    return dict(zip(needed, tensors.values(), strict=True)) if is_same else None


def _shown(names: list[str], weights: Weights) -> str:
    shown = ", ".join(f"{name} {list(weights[name].shape)}" for name in names[:_KEYS_SHOWN])
    return f"{shown}, …" if len(names) > _KEYS_SHOWN else shown


def fingerprint(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _with_fused_qkv(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm keeps an attention's three projections in one layer."""
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in weights for part in parts):
            weights[name.replace("query", "qkv")] = torch.cat(list(map(weights.pop, parts)))
    return weights


def _with_positions_for(net: Any, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """A ViT's square grid of position embeddings, resampled for this image size."""
    stored, wanted = weights.get("pos_embed"), getattr(net, "pos_embed", None)
    if stored is None or wanted is None or stored.dim() != 3 or stored.shape == wanted.shape:
        return weights
    from timm.layers import resample_abs_pos_embed

    grid = net.patch_embed.grid_size
    extra = wanted.shape[1] - math.prod(grid)
    count = stored.shape[1] - extra
    if math.isqrt(count) ** 2 != count:
        return weights
    resampled = resample_abs_pos_embed(stored, grid, num_prefix_tokens=extra, antialias=False)
    return {**weights, "pos_embed": resampled}


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name

"""Building a backbone with the starting weights that the user asked for, or saying why not."""

from pathlib import Path

import torch

from msda_dist.errors import InputError, Outage, first_line, is_full_disk, is_transient
from msda_dist.models.backbone import Backbone, FrozenBackbone
from msda_dist.models.blocks import train_only_last
from msda_dist.models.catalogue import BUILT_IN_NETS, CatalogueEntry, look_up
from msda_dist.models.vision_language import Tower
from msda_dist.models.weight_files import fingerprint, load_weights, read_weights
from msda_dist.progress import waiting
from msda_dist.storage.deadlines import socket_timeout

_DOWNLOAD_TIMEOUT_SECONDS = 30
_BYTES_PER_SECOND = 10e6
"""A guess at the speed of a download."""


def build_backbone(
    name: str,
    pretrained: bool | str | None,
    height_width: tuple[int, int],
    trainable_blocks: int | None = None,
    frozen: bool = False,
    keys: tuple[str, str] = ("model.backbone", "model.pretrained"),
    tower: Tower | None = None,
) -> Backbone:
    """`keys` are the config keys of `name` and `pretrained`, for messages."""
    try:
        entry = look_up(name, height_width, tower)
    except InputError as error:
        raise InputError(f"{keys[0]}: {error}") from None
    if pretrained is None:
        pretrained = name not in BUILT_IN_NETS
    prefix = ""
    if isinstance(pretrained, str):
        prefix = load_weights(entry.net, read_weights(Path(pretrained)), pretrained)
    elif pretrained:
        _load_published(entry, name, keys)

    network = entry.net, entry.mean, entry.std, height_width
    try:
        with torch.no_grad():
            width = Backbone(*network, 0).eval()(torch.zeros(1, 3, *height_width)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{name} cannot take images of {height_width[0]}×{height_width[1]} "
            f"({first_line(error)}). Change the image size or {keys[0]}."
        ) from None
    if trainable_blocks is not None:
        train_only_last(entry.net, trainable_blocks)
    backbone = (FrozenBackbone if frozen else Backbone)(*network, width, entry.tower)
    weights = pretrained if isinstance(pretrained, str) else "published" if pretrained else "random"
    backbone.origin = {"name": name, "weights": weights, "fingerprint": fingerprint(entry.net)}
    backbone.origin |= {"within": prefix.rstrip(".")} if prefix else {}
    return backbone.train()


def _load_published(entry: CatalogueEntry, name: str, keys: tuple[str, str]) -> None:
    alternatives = (
        f"give a weights file as {keys[1]}=FILE, choose another {keys[0]} such as "
        f"microsoft/resnet-18 or resnet18.a1_in1k, or start from random weights with "
        f"{keys[1]}=false."
    )
    if entry.published is None:
        raise InputError(f"{name} has no published weights. You can {alternatives}")
    seconds = sum(weight.nbytes for weight in entry.net.parameters()) / _BYTES_PER_SECOND
    try:
        with (
            socket_timeout(_DOWNLOAD_TIMEOUT_SECONDS),  # torchvision's downloader has none.
            waiting(f"Loading {name.partition('@')[0]}", seconds),
        ):
            weights = entry.published()
    except Exception as error:  # Each library's downloader has its own types.
        if is_full_disk(error) or isinstance(error, InputError):
            raise
        raise (Outage if is_transient(error) else InputError)(
            f"Cannot get the weights of {name} ({first_line(error)}). "
            f"Check the network, or {alternatives}"
        ) from None
    load_weights(entry.net, weights, name)

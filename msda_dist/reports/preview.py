"""A sheet of each domain's images, with the views that training would make of them."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from msda_dist.config.defaults import declared_defaults
from msda_dist.config.schema import Config
from msda_dist.data.augment.mix import Mixing
from msda_dist.data.augment.params import strong_params, weak_params
from msda_dist.data.augment.views import strong_view, weak_view
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.subsets import Sample, stored_splits
from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.store import Store
from msda_dist.methods.cmsda import CmsdaOptions
from msda_dist.randomness import Draws, permutation

_TILE, _GAP, _LINE, _MARGIN = 112, 4, 18, 64

Row = tuple[Tensor, list[str]]
"""Images [n, height, width, 3] from 0 to 255, and their captions."""


def preview(store: Store, config: Config, columns: int) -> Image.Image:
    reader, data = ShardReader(store, config.data.height_width, config.data.fit), config.data
    blocks: dict[str, dict[str, Row]] = {}
    for name in store.manifest.domains:
        images, labels = reader.read(_samples(store, name, columns, config.train.seed))
        names = [store.manifest.classes[n] if n != NO_LABEL else "(no label)" for n in labels]
        draws = Draws(config.train.seed, 0, name, np.arange(len(images)))
        shape = config.augment, *data.height_width
        blocks[name] = {
            "image": (images, names),
            "weak": (weak_view(images, weak_params(draws, *shape)), []),
            "strong": (strong_view(images, strong_params(draws, *shape)), []),
        }
    domains = store.manifest.domains
    targets = [data.target] if data.target in domains else (data.target or "").split(",")
    sources = [name for name in blocks if domains[name].labelled and name not in targets]
    for name, other in zip(sources, [*sources[1:], *sources[:1]], strict=True):
        blocks[name]["mixed"] = _mixed(blocks[name], blocks[other], name, config)
    titles = (f"{name}: {domain.count:,} images" for name, domain in domains.items())
    return _sheet(dict(zip(titles, blocks.values(), strict=True)), data.height_width, columns)


def _samples(store: Store, domain: str, count: int, seed: int) -> list[Sample]:
    """Random samples from one shard, so that a remote set costs one fetch for each domain."""
    largest = max(stored_splits(store.manifest, domain).values(), key=len)
    samples = list(largest.between(0, max(count, len(largest.segments[0].rows))))
    return [samples[row] for row in permutation(len(samples), seed, "preview", domain)[:count]]


def _mixed(block: dict[str, Row], other: dict[str, Row], domain: str, config: Config) -> Row:
    options = dict(config.method) if isinstance(config.method, CmsdaOptions) else {}
    options = declared_defaults(CmsdaOptions) | options
    mixing = Mixing("cutmix" if options["mix"] == "cutmix" else "mixup", options["alpha"])
    images, partners = block["strong"][0].float(), other["strong"][0].float()
    slots = np.arange(len(images))
    rows = (slots + 1) % len(partners)
    params = mixing.params(Draws(config.train.seed, 0, domain, slots), *config.data.height_width)
    mixed, shares = mixing.mix(images, partners[rows], params)
    names = (other["image"][1][row] for row in rows)
    return mixed, [f"{1 - share:.0%} {name}" for share, name in zip(shares, names, strict=True)]


def _sheet(blocks: dict[str, dict[str, Row]], shape: tuple[int, int], columns: int) -> Image.Image:
    height, width = (max(1, round(side * _TILE / max(shape))) for side in shape)
    rows = [row for block in blocks.values() for row in block.values()]
    length = 2 * _LINE * len(blocks)
    length += sum(height + _GAP + (_LINE if captions else 0) for _, captions in rows)
    sheet = Image.new("RGB", (_MARGIN + columns * (_TILE + _GAP), length + _GAP), (238,) * 3)
    draw, top = ImageDraw.Draw(sheet), 0
    is_tiny = shape[0] * 2 < height
    filtering = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BICUBIC
    for title, block in blocks.items():
        heading = _line(title, sheet.width, 16)
        draw.text((_GAP, top + 12), heading, "black", ImageFont.load_default(16))
        top += 2 * _LINE
        for view, (images, captions) in block.items():
            draw.text((_GAP, top + height // 2 - 7), view, "black", ImageFont.load_default(13))
            for column, pixels in enumerate(images.to(torch.uint8).numpy()):
                left = _MARGIN + column * (_TILE + _GAP)
                sheet.paste(Image.fromarray(pixels).resize((width, height), filtering), (left, top))
                caption = _line(captions[column], _TILE, 12) if captions else ""
                draw.text((left, top + height + 2), caption, "black", ImageFont.load_default(12))
            top += height + _GAP + (_LINE if captions else 0)
    return sheet


def _line(text: str, room: int, size: int) -> str:
    text, font = " ".join(text.split())[:200], ImageFont.load_default(size)
    while font.getlength(text) > room:
        text = text[:-2] + "…"
    return text

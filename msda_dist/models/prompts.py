"""The texts that stand for each class, and the classifier that a text tower makes of them."""

import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np
import torch.nn.functional as F
from filelock import FileLock

from msda_dist.models.backbone import Backbone
from msda_dist.models.vision_language import text_embeddings
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 2


def prompts_for(
    classes: Sequence[str], templates: Sequence[str], descriptions: Mapping[str, str]
) -> list[list[str]]:
    """A class's description is its only prompt."""
    return [
        [descriptions[name]]
        if name in descriptions
        else [each.replace("{}", _as_words(name)) for each in templates]
        for name in classes
    ]


def text_head(backbone: Backbone, prompts: Sequence[Sequence[str]]) -> np.ndarray:
    """Weights [classes, width] that give the model's own logits, less their mean. It is cached."""
    name = backbone.origin["name"]
    content = json.dumps([FORMAT_VERSION, name, backbone.origin["fingerprint"], prompts])
    path = cache_home() / "names" / f"{hashlib.sha256(content.encode()).hexdigest()[:32]}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        # An archive has a checksum, so a damaged one is made again.
        with suppress(FileNotFoundError, BadZipFile, ValueError, EOFError), np.load(path) as kept:
            return kept["weight"]
        texts = text_embeddings(name, [text for of_class in prompts for text in of_class])
        means = [F.normalize(each.mean(0), dim=0) for each in texts.split(list(map(len, prompts)))]
        weight = np.stack(means) * float(texts[0].norm()) / backbone.width**0.5
        weight -= weight.mean(0)
        np.savez(file := io.BytesIO(), weight=weight)
        with replacing(path, is_shared=True) as scratch:
            scratch.write_bytes(file.getbuffer())
    return weight


def _as_words(name: str) -> str:
    return re.sub(r"[_\s]+", " ", name).strip().lower()

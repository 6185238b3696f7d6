"""The texts that stand for each class, and the classifier that a text tower makes of them."""

import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch.nn.functional as F
from filelock import FileLock

from msda_dist.models.backbone import Backbone
from msda_dist.models.vision_language import text_embeddings
from msda_dist.storage.cache import cache_home
from msda_dist.storage.files import replacing

FORMAT_VERSION = 1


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
    path = cache_home() / "names" / f"{hashlib.sha256(content.encode()).hexdigest()[:32]}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            texts = text_embeddings(name, [text for own in prompts for text in own])
            means = [
                F.normalize(own.mean(0), dim=0) for own in texts.split(list(map(len, prompts)))
            ]
            weight = np.stack(means) * float(texts[0].norm()) / backbone.width**0.5
            np.save(file := io.BytesIO(), weight - weight.mean(0))
            with replacing(path, is_shared=True) as scratch:
                scratch.write_bytes(file.getbuffer())
    return np.load(path)


def _as_words(name: str) -> str:
    return re.sub(r"[_\s]+", " ", name).strip().lower()

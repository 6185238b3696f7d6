"""SigLIP and CLIP models: the image tower as a timm network, and the text tower's embeddings.

transformers reads their files and runs the text tower. A stored model needs neither it nor them.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from math import isclose
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.errors import InputError
from msda_dist.models.downloads import hub_file
from msda_dist.settings import Settings
from msda_dist.storage.stored_json import parse_json

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]

_NORMALISATION: dict[str, Normalisation] = {
    "siglip": ((0.5,) * 3, (0.5,) * 3),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}
_ORIGINALS = "google/siglip", "openai/clip"
"""Repositories with the usual normalisation. These load offline without its file in the cache."""
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_tanh"}
_RENAMINGS = (
    (r"^vision_model\.", ""),
    (r"^visual_projection", "head.0"),
    (r"^embeddings\.class_embedding", "cls_token"),
    (r"^embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^post_layernorm", "norm"),
    (r"^encoder\.layers", "blocks"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"self_attn\.q_proj", "attn.query"),
    (r"self_attn\.k_proj", "attn.key"),
    (r"self_attn\.v_proj", "attn.value"),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"^head\.probe", "attn_pool.latent"),
    (r"^head\.attention\.out_proj", "attn_pool.proj"),
    (r"^head\.attention\.in_proj_", "attn_pool.in_proj."),
    (r"^head\.layernorm", "attn_pool.norm"),
    (r"^head\.mlp", "attn_pool.mlp"),
)
_TEXT_BATCH = 64


class Tower(Settings):
    """The hyperparameters from which an image tower is rebuilt."""

    kind: Literal["siglip", "clip"]
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    activation: str
    epsilon: float
    embedding: int
    mean_std: Normalisation | None = None
    """The normalisation in the model's files, if that is not the usual one of its kind."""

    @property
    def normalisation(self) -> Normalisation:
        return self.mean_std or _NORMALISATION[self.kind]

    def build(self, height_width: tuple[int, int]) -> nn.Module:
        from timm.models import VisionTransformer

        is_clip = self.kind == "clip"
        net = VisionTransformer(
            height_width,
            self.patch,
            num_classes=0,
            global_pool="token" if is_clip else "map",
            embed_dim=self.width,
            depth=self.depth,
            num_heads=self.heads,
            mlp_ratio=(self.hidden + 0.5) / self.width,
            class_token=is_clip,
            pre_norm=is_clip,
            norm_layer=partial(nn.LayerNorm, eps=self.epsilon),
            act_layer=self.activation,
        )
        projection = [nn.Linear(self.width, self.embedding, bias=False)] if is_clip else []
        net.head = nn.Sequential(*projection, _UnitMeanSquare())
        return net


class _UnitMeanSquare(nn.Module):
    """Embeddings get a mean square of 1, so that a linear classifier on them compares cosines."""

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings) * embeddings.shape[1] ** 0.5


def is_installed() -> bool:
    return find_spec("transformers") is not None


def tower_of(name: str) -> Tower | None:
    """`name` is a folder, or a repository with any `@revision`. Other models have no tower."""
    file = _file(name, "config.json")
    if (kind := parse_json(file.read_bytes()).get("model_type")) not in _NORMALISATION:
        return None
    config = _transformers().AutoConfig.from_pretrained(file.parent, trust_remote_code=False)
    normalisation = _normalisation(_preprocessing(name), _NORMALISATION[kind])
    vision = config.vision_config
    return Tower(
        kind=kind,
        patch=vision.patch_size,
        width=vision.hidden_size,
        depth=vision.num_hidden_layers,
        heads=vision.num_attention_heads,
        hidden=vision.intermediate_size,
        activation=_ACTIVATIONS.get(vision.hidden_act, vision.hidden_act),
        epsilon=vision.layer_norm_eps,
        embedding=config.projection_dim if kind == "clip" else vision.hidden_size,
        mean_std=None if normalisation == _NORMALISATION[kind] else normalisation,
    )


def _file(name: str, file: str) -> Path:
    repository, revision = _repository_and_revision(name)
    if Path(repository).is_dir():
        return Path(repository, file)
    return hub_file(repository, file, revision)


def _preprocessing(name: str) -> dict[str, Any]:
    """The image processor's settings. transformers 5 saves them within the processor's."""
    if name.startswith(_ORIGINALS) and not Path(name).is_dir():
        return {}
    nested = _optional_json(name, "processor_config.json").get("image_processor")
    return nested or _optional_json(name, "preprocessor_config.json")


def _optional_json(name: str, file: str) -> dict[str, Any]:
    """A file that cannot be fetched is an error, unless the Hub has said that there is none."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _repository_and_revision(name)
    try:
        path = _file(name, file)
    except Exception:  # The cache remembers a file's absence, also for use offline.
        if isinstance(try_to_load_from_cache(repository, file, revision=revision), str | None):
            raise
        return {}
    return parse_json(path.read_bytes()) if path.exists() else {}


def _normalisation(settings: dict[str, Any], usual: Normalisation) -> Normalisation:
    """The mean and the deviation for pixels from 0 to 1."""
    mean, std = settings.get("image_mean", usual[0]), settings.get("image_std", usual[1])
    if not settings.get("do_normalize", True):
        mean, std = 0, 1
    white = (
        255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    )
    white = 1 if isclose(white, 1, rel_tol=1e-6) else white
    mean, std = (tuple((np.broadcast_to(values, 3) / white).tolist()) for values in (mean, std))
    return mean, std


def image_weights(name: str) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in _load_model(name).state_dict().items():
        if key.startswith(("vision_model.", "visual_projection.")):
            for pattern, replacement in _RENAMINGS:
                key = re.sub(pattern, replacement, key)
            weights[key] = tensor
    for key in weights.keys() & {"cls_token", "pos_embed"}:
        weights[key] = weights[key].view(1, -1, weights[key].shape[-1])
    for part in "weight", "bias":
        if (whole := weights.pop(f"attn_pool.in_proj.{part}", None)) is not None:
            query, rest = whole.tensor_split([len(whole) // 3])
            weights |= {f"attn_pool.q.{part}": query, f"attn_pool.kv.{part}": rest}
    return weights


@torch.no_grad()
def text_embeddings(name: str, texts: Sequence[str]) -> Tensor:
    """Embeddings whose product with an image's embedding of length 1 is the model's logit."""
    (repository, revision), model = _repository_and_revision(name), _load_model(name)
    tokenizer = _transformers().AutoTokenizer.from_pretrained(
        repository, revision=revision, trust_remote_code=False
    )
    # All these models learnt from lower case, and SigLIP 2's tokenizer leaves that to its caller.
    texts = [text.lower() for text in texts]
    length = model.config.text_config.max_position_embeddings
    for text in texts:
        if (count := len(tokenizer(text)["input_ids"])) > length:
            raise InputError(
                f"The prompt '{text[:60]}…' has {count} tokens, and {repository} takes {length}. "
                "Shorten it."
            )
    # SigLIP pools the last position, so it needs the padding that it was trained with.
    tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
    found = [model.text_model(ids).pooler_output for ids in tokens.input_ids.split(_TEXT_BATCH)]
    projection = getattr(model, "text_projection", nn.Identity())
    return F.normalize(projection(torch.cat(found))) * model.logit_scale.exp()


def _repository_and_revision(name: str) -> tuple[str, str | None]:
    repository, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    return repository, revision or None


def _load_model(name: str) -> Any:
    """A model's config may name Python files, and kernels to download. Neither is used here."""
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError):  # transformers would fetch it with no progress in a log.
        _file(name, "model.safetensors")
    repository, revision = _repository_and_revision(name)
    with torch.random.fork_rng([]):
        model = _transformers().AutoModel.from_pretrained(
            repository, revision=revision, trust_remote_code=False, attn_implementation="sdpa"
        )
    return model.float().eval()


@cache
def _transformers() -> Any:
    if not is_installed():
        raise InputError("transformers is not installed. It comes with the `names` extra.")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers

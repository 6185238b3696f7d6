"""From a backbone's name to its network without a classifier, and to its published weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from msda_dist.errors import InputError, Outage, first_line, is_transient, unknown
from msda_dist.models.digits import DigitsCnn, SmallCnn
from msda_dist.models.downloads import hub_file
from msda_dist.models.vision_language import Tower, image_weights, tower_of
from msda_dist.models.weight_files import read_weights

BUILT_IN_NETS: dict[str, Callable[[], nn.Module]] = {"digits_cnn": DigitsCnn, "small_cnn": SmallCnn}

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SYMMETRIC = (0.5,) * 3, (0.5,) * 3
# Repositories in the layout of transformers: timm's name for each network, and its normalisation.
_TRANSFORMERS_REPOS = {
    **{f"microsoft/resnet-{n}": (f"resnet{n}", _IMAGENET) for n in (18, 34, 50, 101, 152)},
    **{
        f"facebook/dinov2-{size}": (f"vit_{size}_patch14_dinov2", _IMAGENET)
        for size in ("small", "base", "large")
    },
    "google/vit-base-patch16-224": ("vit_base_patch16_224", _SYMMETRIC),
}

State = dict[str, Tensor]


@dataclass(frozen=True)
class CatalogueEntry:
    net: nn.Module
    """The network, with random weights."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    published: Callable[[], State] | None
    """The function that fetches the published weights, if there are any."""
    tower: Tower | None = None


def look_up(name: str, height_width: tuple[int, int], tower: Tower | None = None) -> CatalogueEntry:
    """`name` may end in `@revision` if its weights are on the Hugging Face Hub.

    A stored vision-language model brings its `tower`, and so needs no files of the Hub.
    """
    if tower:
        published = partial(image_weights, name)
        return CatalogueEntry(tower.build(height_width), *tower.normalisation, published, tower)
    if name in BUILT_IN_NETS:
        return CatalogueEntry(BUILT_IN_NETS[name](), *_SYMMETRIC, None)
    import timm
    import torchvision

    repository, _, revision = name.partition("@")
    if repository in _TRANSFORMERS_REPOS:
        architecture, normalisation = _TRANSFORMERS_REPOS[repository]
        size = {"img_size": height_width} if architecture.startswith("vit") else {}
        net = timm.create_model(architecture, num_classes=0, **size)
        return CatalogueEntry(net, *normalisation, partial(_from_hub, repository, revision))
    if name.startswith("torchvision/"):
        return _from_torchvision(name.removeprefix("torchvision/"))
    if timm.is_model(repository.removeprefix("timm/")):
        return _from_timm(repository.removeprefix("timm/"), height_width, revision)
    if "/" in name or Path(name, "config.json").is_file():
        with _explaining_hub_errors(name):
            tower = tower_of(name.removeprefix("hf-hub:"))
        if tower:
            return look_up(name.removeprefix("hf-hub:"), height_width, tower)
        return _from_timm("hf-hub:" + name.removeprefix("hf-hub:"), height_width)
    in_torchvision = torchvision.models.list_models(torchvision.models)
    if name.partition(".")[0] in in_torchvision:
        return _from_torchvision(name)
    choices = [*BUILT_IN_NETS, *_TRANSFORMERS_REPOS, *timm.list_models(), *in_torchvision]
    raise InputError(unknown("backbone", name, choices))


@contextmanager
def _explaining_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Only a name on the Hub fails, with any of its client's errors.
        raise (Outage if is_transient(error) else InputError)(
            f"Cannot build '{name}' ({first_line(error)}). From the Hugging Face Hub we load "
            "SigLIP and CLIP models, models in timm's format, and "
            f"{', '.join(_TRANSFORMERS_REPOS)}. Check the name and the network, or use timm's "
            "name for the model."
        ) from None


def _from_hub(repository: str, revision: str) -> State:
    return read_weights(hub_file(repository, "model.safetensors", revision or None))


def _from_timm(name: str, height_width: tuple[int, int], revision: str = "") -> CatalogueEntry:
    import timm

    architecture, _, tag = name.partition(".")
    if tag and "/" not in name and name not in (sets := timm.list_pretrained(architecture + ".*")):
        raise InputError(unknown("set of weights", name, sets))
    options: dict[str, Any] = {"num_classes": 0}
    with _explaining_hub_errors(name):
        net = timm.create_model(name, **options)
    card = net.pretrained_cfg
    if card.get("fixed_input_size"):
        options["img_size"] = height_width
        net = timm.create_model(name, **options)
    if revision and card.get("hf_hub_id"):
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{card['hf_hub_id']}@{revision}"}

    def published() -> State:
        return timm.create_model(name, pretrained=True, **options).state_dict()

    has_weights = card.get("hf_hub_id") or card.get("url")
    return CatalogueEntry(net, card["mean"], card["std"], published if has_weights else None)


def _from_torchvision(name: str) -> CatalogueEntry:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    if architecture not in (choices := models.list_models(models)):
        raise InputError(unknown("torchvision model", architecture, choices))
    sets = models.get_model_weights(architecture).__members__
    tag = tag.upper() or next(iter(sets))  # The oldest weights. DEFAULT may change.
    if tag not in sets:
        raise InputError(unknown("set of weights", tag, sets))
    has_side_heads = architecture in ("googlenet", "inception_v3")
    options = {"aux_logits": False, "init_weights": False} if has_side_heads else {}
    net = models.get_model(architecture, **options)
    heads = [path for path, module in net.named_modules() if isinstance(module, nn.Linear)]
    if not heads:
        raise InputError(f"torchvision's {architecture} has no linear classifier to take off.")
    parent, _, last = heads[-1].rpartition(".")
    setattr(net.get_submodule(parent), last, nn.Identity())
    transform = sets[tag].transforms()
    published = partial(sets[tag].get_state_dict, progress=False, check_hash=True)
    return CatalogueEntry(net, tuple(transform.mean), tuple(transform.std), published)

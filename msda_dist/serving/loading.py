"""Rebuilding a trained model from `model.json` and `model.safetensors`."""

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from msda_dist.config import plugins
from msda_dist.errors import InputError, first_line
from msda_dist.methods import registry
from msda_dist.methods.base import Method, Task
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.models.network import Network, predict_images
from msda_dist.models.settings import ModelSettings
from msda_dist.runs import method_source
from msda_dist.runs.folder import WEIGHTS, RunFolder
from msda_dist.settings import added


def load_network(description: Description, folder: RunFolder) -> Network | Method:
    """The result is in evaluation mode. A method's parts that only train keep random weights."""
    architecture = description.architecture
    try:
        weights = load_file(folder / WEIGHTS)
        network = (
            _method(description, folder) if description.needs_method else Network(architecture)
        )
        fresh = network.state_dict().items()
        unused = {name: t for name, t in fresh if name.partition(".")[0] not in description.parts}
        network.load_state_dict(unused | weights)
        for name, values in description.normalisation.items():
            main_backbone(network).get_buffer(name).copy_(torch.tensor(values).view(3, 1, 1))
        network.eval().requires_grad_(False)
        logits, _ = predict_images(network, torch.zeros(1, 3, *architecture.height_width))
        if logits.shape[1] != architecture.classes:
            raise RuntimeError("it has another number of classes")
    except (SafetensorError, FileNotFoundError, RuntimeError, ValidationError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not this model's ({first_line(error)}). "
            "Copy it again."
        ) from None
    return network


def _method(description: Description, folder: RunFolder) -> Method:
    architecture, origin = description.architecture, description.rebuilt_by or {}
    method_class = registry().get(description.method["name"]) or _plugin(
        folder, origin["class"], origin["package"]
    )
    model = ModelSettings(
        backbone=architecture.backbone, pretrained=False, frozen=architecture.adapter
    )
    domains, size = tuple(origin["domains"]), architecture.height_width
    task = Task(architecture.classes, domains, size, model, start=architecture)
    options = added(method_class.Options) | description.method
    return method_class(method_class.Options(**options), task)


def _plugin(folder: RunFolder, class_name: str, package: str) -> type[Method]:
    if not (path := folder / method_source.SOURCE).exists():
        raise InputError(
            f"This model needs its method's code, {path}. Copy the whole folder; or if a later "
            "release made it, upgrade msda_dist."
        )
    if not method_source.is_trusted(source := path.read_bytes()):
        raise InputError(
            f"This model predicts with the Python code in {path}, which has not trained on this "
            f"machine. Read it, and if you trust it set {method_source.TRUST}=1."
        )
    return plugins.load(source, str(path), class_name, package)

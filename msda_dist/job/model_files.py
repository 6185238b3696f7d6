"""Writing a run's final model: its weights, and the description from which it is rebuilt."""

from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from msda_dist.config.plugins import import_spec
from msda_dist.data.pixel_rule import model_pixel_rule
from msda_dist.engine.inference import predicting
from msda_dist.engine.strategy import on_host
from msda_dist.job.preparation import Prepared
from msda_dist.methods.base import Method
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.models.heads import LinearHead, ProjectionHead
from msda_dist.models.network import Network, has_custom_prediction, inference_state, predict_images
from msda_dist.runs.coverage import COVERAGE, Coverage
from msda_dist.runs.folder import MODEL, WEIGHTS, RunFolder
from msda_dist.storage.files import write_bytes


def stored_weights(network: Any) -> dict[str, Tensor]:
    """The tensors of the parts that prediction needs."""
    return {name: on_host(tensor) for name, tensor in inference_state(network).items()}


def write_model(
    folder: RunFolder, method: Method, prepared: Prepared, coverage: Coverage | None
) -> None:
    write_bytes(folder / WEIGHTS, save(stored_weights(method)))
    measured = {COVERAGE: coverage.model_dump()} if coverage else {}
    folder.write(MODEL, _describe_model(method, prepared).to_json() | measured)


def describe_checkpoints(prepared: Prepared) -> dict[str, Any]:
    """The fields of `run.json` that make a model of each checkpoint, even without the shards."""
    # Training is still to come, and must find the method and the random numbers as they were.
    modes = {module: module.training for module in prepared.method.modules()}
    with torch.random.fork_rng([]):
        description = _describe_model(prepared.method, prepared)
    for module, is_training in modes.items():
        module.training = is_training
    return {
        "description": description.to_json(),
        "oracle": prepared.method.trains_on_target_labels,
        "target_labels": len(prepared.splits.given),
    }


def _describe_model(method: Method, prepared: Prepared) -> Description:
    backbone, architecture = main_backbone(method), method.architecture_
    images = torch.rand(2, 3, *architecture.height_width).to(backbone.mean)
    with predicting(method, None, full_precision=True):
        outputs = predict_images(method, images)
        needs_method = bool(method.source) and not _is_as_described(method, images, outputs)
    is_linear = isinstance(architecture.head, LinearHead | ProjectionHead) and not needs_method
    domains = [subset.domain for subset in prepared.splits.labelled]
    rules = {name: domain.pixels for name, domain in prepared.store.manifest.domains.items()}
    targets = [rules[name] for name in prepared.splits.sites]
    return Description(
        classes=prepared.splits.classes,
        architecture=architecture,
        parts=method.inference_parts,
        features=outputs[1].shape[1],
        normalisation=backbone.normalisation,
        stored_size=prepared.store.manifest.stored_size,
        fit=prepared.config.data.fit,
        method=prepared.config.method.model_dump(mode="json"),
        rebuilt_by=None if is_linear else import_spec(type(method)) | {"domains": domains},
        needs_method=needs_method,
        pixels=model_pixel_rule(targets, map(rules.get, domains)),
    )


def _is_as_described(method: Method, images: Tensor, outputs: tuple[Tensor, Tensor]) -> bool:
    """Whether a plain `Network` with the weights of a user's method gives its outputs."""
    if has_custom_prediction(method):
        return False
    network = Network(method.architecture_).to(images).eval()
    try:
        network.load_state_dict(inference_state(method))
        torch.testing.assert_close(predict_images(network, images), outputs, rtol=1e-3, atol=1e-4)
    except (RuntimeError, AssertionError):
        return False
    return True

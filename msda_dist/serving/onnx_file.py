"""Writing a model as ONNX, and checking the file against stock onnxruntime."""

import json
import logging
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from msda_dist.devices import exact_fp32
from msda_dist.errors import Failure, first_line
from msda_dist.serving.model import Model, network_outputs
from msda_dist.serving.portable_ops import PortableOperations

INPUT, FAMILIARITY = "images", "familiarity"
OUTPUTS = "logits", "probabilities", FAMILIARITY
"""A model without statistics has the first two."""
TOLERANCE = 1e-3
"""It bounds the error of a probability, and that of a logit as a share of the largest."""
OPSET, IR_VERSION = 18, 8
"""The oldest that torch writes, so that older runtimes load the file."""
_SLACK = 50
"""Familiarity is a percentile, which is steep where a site's images are alike."""


class _Deployed(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.scorer = model.network, model.scorer
        self.outputs = OUTPUTS[: 2 + bool(model.scorer)]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with PortableOperations() if torch.compiler.is_exporting() else nullcontext():
            found = network_outputs(self.network, self.scorer, images)
        return tuple(found[name] for name in self.outputs)


def write_onnx(model: Model, path: Path) -> None:
    """The weights of a model of over 1.5 GB go in a file beside it, with `.data` added."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    deployed = _Deployed(model).eval()
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                deployed,
                (_probes(2, model),),
                input_names=[INPUT],
                output_names=deployed.outputs,
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise Failure(
            f"torch cannot write this backbone as ONNX ({first_line(error.__cause__ or error)}). "
            "The run folder still works with `msda predict`."
        ) from None
    assert program is not None
    program.model.ir_version = IR_VERSION
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    for name in ("classes", "preprocessing"):
        program.model.metadata_props[name] = json.dumps(model.stored[name])
    program.save(path, external_data=False)


@exact_fp32()
def check_onnx(model: Model, path: Path) -> float:
    """The largest difference from torch, at two batch sizes other than the traced one."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For a program that imported it before this package.
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    differences = []
    for images in (_probes(1, model), _probes(5, model)):
        theirs = session.run(None, {INPUT: images.numpy()})
        for name, expected, given in zip(OUTPUTS, _Deployed(model)(images), theirs, strict=False):
            scale = _SLACK if name == FAMILIARITY else max(1, float(expected.abs().max()))
            differences.append(np.abs(expected.numpy() - given).max() / scale)
    if not (difference := float(np.max(differences))) <= TOLERANCE:
        raise Failure(
            f"onnxruntime differs from torch by {difference:.2g} on this model, so nothing was "
            "exported. Upgrade onnxruntime and onnxscript, or use the run with `msda predict`."
        )
    return difference


def _probes(count: int, model: Model) -> Tensor:
    """Smooth patches of colour, which move a network more as images do than noise would."""
    patches = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return nn.functional.interpolate(patches, model.height_width, mode="bilinear")


def with_other_weights(path: Path, weights: Mapping[str, np.ndarray], to: Path) -> bool:
    """Copy a graph with new values for a classifier's `weights`, if it holds them as they are."""
    import onnx

    if not all(name.startswith("classifier.") for name in weights):
        return False
    graph = onnx.load(path)
    for name, values in weights.items():
        found = [each for each in graph.graph.initializer if each.name.endswith(f".{name}")]
        if len(found) != 1 or tuple(found[0].dims) != values.shape:
            return False
        found[0].CopyFrom(onnx.numpy_helper.from_array(values, found[0].name))
    onnx.save(graph, to)
    return True

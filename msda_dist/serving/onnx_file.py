"""Writing a model as ONNX, and checking the file against stock onnxruntime."""

import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from msda_dist.devices import exact_fp32
from msda_dist.errors import Failure, first_line
from msda_dist.serving.loading import LoadedModel
from msda_dist.serving.predictor import network_outputs

INPUT, FAMILIARITY = "images", "familiarity"
TOLERANCE = 1e-3
"""The largest error of a probability, and that of a logit as a share of the largest."""
OPSET, IR_VERSION = 18, 8
"""The oldest that torch writes, so that older runtimes load the file."""
_FAMILIARITY_SLACK = 50
"""The tolerance is this many times wider for familiarity, a percentile that can be steep."""


def output_names(has_statistics: bool) -> list[str]:
    return ["logits", "probabilities", *([FAMILIARITY] if has_statistics else [])]


class _Deployed(nn.Module):
    def __init__(self, model: LoadedModel) -> None:
        super().__init__()
        self.network, self.scorer = model.network, model.scorer
        self.output_names = output_names(model.statistics is not None)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        with PortableOperations() if torch.compiler.is_exporting() else nullcontext():
            outputs = network_outputs(self.network, self.scorer, images)
        return tuple(outputs[name] for name in self.output_names)


def write_onnx(model: LoadedModel, path: Path) -> None:
    """The weights of a model of over 1.5 GB go in a file beside it, with `.data` added."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    deployed = _Deployed(model).eval()
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                deployed,
                (_test_images(2, model),),
                input_names=[INPUT],
                output_names=deployed.output_names,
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
def check_onnx(model: LoadedModel, path: Path) -> float:
    """The largest difference from torch, at two batch sizes other than the traced one."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For a program that imported it before this package.
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    deployed, differences = _Deployed(model), []
    for images in (_test_images(1, model), _test_images(5, model)):
        from_onnx = session.run(None, {INPUT: images.numpy()})
        from_torch = (output.numpy() for output in deployed(images))
        for name, expected, given in zip(deployed.output_names, from_torch, from_onnx, strict=True):
            scale = _FAMILIARITY_SLACK if name == FAMILIARITY else max(1, np.abs(expected).max())
            differences.append(np.abs(expected - given).max() / scale)
    difference = float(np.max(differences))
    if not difference <= TOLERANCE:  # A NaN fails too.
        raise Failure(
            f"onnxruntime differs from torch by {difference:.2g} on this model, so nothing was "
            "exported. Upgrade onnxruntime and onnxscript, or use the run with `msda predict`."
        )
    return difference


def _test_images(count: int, model: LoadedModel) -> Tensor:
    """Smooth patches of colour, which a network responds to more like images than noise."""
    patches = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return F.interpolate(patches, model.height_width, mode="bilinear")


def with_other_weights(path: Path, weights: Mapping[str, np.ndarray], to: Path) -> bool:
    """Copy a graph with a classifier's `weights` replaced. False if they are not found in it."""
    import onnx

    if not all(name.startswith("classifier.") for name in weights):
        return False
    graph = onnx.load(path)
    for name, values in weights.items():
        found = [tensor for tensor in graph.graph.initializer if tensor.name.endswith(f".{name}")]
        if len(found) != 1 or tuple(found[0].dims) != values.shape:
            return False
        found[0].CopyFrom(onnx.numpy_helper.from_array(values, found[0].name))
    onnx.save(graph, to)
    return True


class PortableOperations(TorchFunctionMode):
    """A context that replaces the operations whose usual ONNX form OpenCV 4.10 cannot run."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **kwargs or {})


def _adaptive_average(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """For a size that does not divide the map's, torch exports a GatherND."""
    sides = [output_size] * 2 if isinstance(output_size, int) else output_size
    if not any(side and input.shape[axis] % side for axis, side in enumerate(sides, -2)):
        return F.adaptive_avg_pool2d(input, output_size)  # type: ignore[arg-type]
    maps = input
    for axis, side in enumerate(sides, maps.dim() - 2):
        length = maps.shape[axis]
        count = side or length
        windows = [(n * length // count, -(-(n + 1) * length // count)) for n in range(count)]
        means = [maps.narrow(axis, a, b - a).mean(axis, keepdim=True) for a, b in windows]
        maps = torch.cat(means, axis)
    return maps


def _normalize(
    input: Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """torch's version expands the norm to a shape that holds the batch size."""
    return torch.div(input, input.norm(p, dim, keepdim=True).clamp_min(eps), out=out)


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    F.adaptive_avg_pool2d: _adaptive_average,
    F.normalize: _normalize,
}

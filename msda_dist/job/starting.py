"""What a run starts from beside its backbone: a stored model's parts, or the classes' prompts."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

from msda_dist.config.recipe_files import read_mapping
from msda_dist.config.schema import Config
from msda_dist.data.names import name_key
from msda_dist.engine.strategy import section
from msda_dist.errors import InputError, unknown
from msda_dist.methods.base import Method
from msda_dist.models.prompts import prompts_for
from msda_dist.runs.folder import WEIGHTS
from msda_dist.runs.stored_model import StoredModel, Trained, trained_by_run_of

_ADAPTER = "backbone.adapter."


def start_from_model(method: Method, start: StoredModel, classes: tuple[str, ...]) -> list[str]:
    """Load all that fits beside the backbone's network. Return a line on anything that is left."""
    weights = load_file(start.folder / WEIGHTS)
    return _start_from(method, weights, start.trained, start.folder.path, classes)


def start_from_file(method: Method, pretrained: object, classes: tuple[str, ...]) -> list[str]:
    """As `start_from_model`, for a `model.pretrained` that is a checkpoint or any other file."""
    if not isinstance(pretrained, str):
        return []
    if (theirs := trained_by_run_of(path := Path(pretrained))) is None:
        return [
            f"The run starts from the backbone in {path}, with a new classifier: nothing says "
            "which classes the file is for. A run's or an export's folder would."
        ]
    weights = {
        name: tensor
        for name, tensor in section(load_file(path), "model/").items()
        if name.partition(".")[0] in method.inference_parts
    }
    return _start_from(method, weights, theirs, path, classes)


def _start_from(
    method: Method,
    weights: dict[str, Tensor],
    theirs: Trained,
    place: Path,
    classes: tuple[str, ...],
) -> list[str]:
    ours, state = method.architecture_, method.state_dict()
    taken = {n: t for n, t in weights.items() if n.startswith(_ADAPTER) and ours.adapter}
    head = {n: t for n, t in weights.items() if not n.startswith("backbone.")}
    places = {name_key(name): place for place, name in enumerate(theirs.classes)}
    order = [places.get(name_key(name), -1) for name in classes]
    left, why = "its classifier", ""
    if theirs.architecture.adapter != ours.adapter:
        left = "its adapter and its classifier" if theirs.architecture.adapter else left
        why = f"it was trained with model.frozen={str(not ours.adapter).lower()}"
    elif sorted(order) != list(range(len(places))):
        differing = set(map(name_key, classes)) ^ places.keys()
        why = f"only one of the two models has the class '{min(differing)}'"
    elif theirs.architecture.head != ours.head or any(
        name not in state or state[name].shape != tensor.shape for name, tensor in head.items()
    ):
        why = f"{method.name} has another kind of head than {theirs.method}"
    elif order != sorted(order) and not isinstance(method.classifier, nn.Linear):
        why = "its classes are in another order"
    else:
        is_by_class = isinstance(method.classifier, nn.Linear)
        taken |= {
            n: t[order] if is_by_class and n.startswith("classifier.") else t
            for n, t in head.items()
        }
    method.load_state_dict(taken, strict=False)
    note = f"The run starts from the backbone in {place}, and leaves {left}: {why}."
    return [note] if why else []


def prompts_of(config: Config, classes: tuple[str, ...]) -> list[list[str]]:
    by_key, descriptions = {name_key(name): name for name in classes}, {}
    if path := config.model.descriptions:
        for name, text in read_mapping(Path(path), "lines such as `class: description`").items():
            if name_key(name) not in by_key:
                raise InputError(f"{path}: {unknown('class', name, classes)}")
            if not (isinstance(text, str) and text.strip()):
                raise InputError(f"{path}: '{name}' should have one text as its description.")
            descriptions[by_key[name_key(name)]] = " ".join(text.split())
    return prompts_for(classes, config.model.prompts, descriptions)

"""Loading a trained model from a run folder or an export."""

import warnings
import weakref
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from msda_dist import devices
from msda_dist.config import plugins
from msda_dist.data.pixel_rule import with_options
from msda_dist.errors import InputError, first_line
from msda_dist.methods import registry
from msda_dist.methods.base import Method, Task
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.models.network import Network, predict_images
from msda_dist.models.settings import ModelSettings
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs import method_source
from msda_dist.runs.coverage import COVERAGE, Coverage
from msda_dist.runs.folder import MODEL, RECORD, RESULT, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.stored_model import reporting_damage
from msda_dist.runs.stored_run import Step
from msda_dist.serving.checkpoint_models import Say, model_folder
from msda_dist.serving.familiarity import Familiarity
from msda_dist.serving.reading import ImageReader
from msda_dist.settings import added
from msda_dist.storage.copies import shown
from msda_dist.storage.files import PathLike

LACKS_STATISTICS = (
    f"This model has no {STATISTICS}, as checkpoints, a study's trials and older models do not. "
    "It has no familiarity, and cannot find unknown images, check for drift or adapt without the "
    "sources. For those, make a finished run of it, with no more training: `msda train "
    "train.from=RUN@STEP train.steps=STEP run.statistics=true`. For a study's winner, run `msda "
    "train STUDY/best.yaml`; or run `msda adapt` again."
)

_FILES = MODEL, WEIGHTS, STATISTICS, RECORD, RESULT, method_source.SOURCE


class LoadedModel:
    """A model's network and familiarity scorer on a device, and the reader of its images."""

    classes: tuple[str, ...]

    def __init__(
        self,
        folder: PathLike,
        device: str = "auto",
        *,
        levels: Sequence[float | str] | None = None,
        drop_alpha: bool = False,
        step: Step = None,
        say: Say = warnings.warn,
    ) -> None:
        """`say` is told if the model is a checkpoint, as that of an unfinished run is."""
        with ExitStack() as cleanup:
            path = cleanup.enter_context(
                model_folder(folder, step, lambda name: name in _FILES, say)
            )
            self.folder = RunFolder(path)
            self._load(shown(folder), device)
            # The files of a bucket or a checkpoint are kept for as long as the model.
            weakref.finalize(self, cleanup.pop_all().close)
        size, fit = self.description.stored_size, self.description.fit
        rule = with_options(self.description.pixels, levels, drop_alpha)
        self.reader = ImageReader(size, self.height_width, fit, rule)

    def _load(self, name: str, device: str) -> None:
        if (stored := self.folder.read(MODEL)) is None:
            raise InputError(
                f"{name} has no {MODEL}. Give a run folder, or the folder of an export."
            )
        self.stored, self.device = stored, devices.choose(device)
        with reporting_damage(self.folder / MODEL):
            self.description = Description.from_json(stored)
            self.coverage = Coverage(**stored[COVERAGE]) if COVERAGE in stored else None
            self.network = load_network(self.description, self.folder).to(self.device)
        self.classes = self.description.classes
        self.height_width = self.description.architecture.height_width
        self.statistics = statistics = Statistics.read(self.folder / STATISTICS)
        if statistics and statistics.classes.means.shape[0] != len(self.classes):
            raise InputError(f"{self.folder / STATISTICS} is another model's. Copy it again.")
        self.scorer = Familiarity(statistics).to(self.device) if statistics else None


def statistics_of(model: LoadedModel) -> Statistics:
    if model.statistics is None:
        raise InputError(LACKS_STATISTICS)
    return model.statistics


def coverage_of(model: LoadedModel) -> Coverage:
    if model.coverage is None:
        raise InputError(
            "This model's errors were not measured by confidence: it is a checkpoint, is from an "
            "earlier release, or had no held-out labels. Give a confidence with --abstain-below, "
            "or run `msda adapt` again, with labels for its sample."
        )
    return model.coverage


def load_network(description: Description, folder: RunFolder) -> Network | Method:
    """The result is in evaluation mode. A method's parts that only train keep random weights."""
    architecture = description.architecture
    try:
        weights = load_file(folder / WEIGHTS)
        network: Network | Method
        if description.needs_method:
            network = _rebuild_method(description, folder)
        else:
            network = Network(architecture)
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


def _rebuild_method(description: Description, folder: RunFolder) -> Method:
    architecture, origin = description.architecture, description.rebuilt_by or {}
    method_class = registry().get(description.method["name"]) or _load_plugin(
        folder, origin["class"], origin["package"]
    )
    model = ModelSettings(
        backbone=architecture.backbone, pretrained=False, frozen=architecture.adapter
    )
    domains, size = tuple(origin["domains"]), architecture.height_width
    task = Task(architecture.classes, domains, size, model, start=architecture)
    options = added(method_class.Options) | description.method
    return method_class(method_class.Options(**options), task)


def _load_plugin(folder: RunFolder, class_name: str, package: str) -> type[Method]:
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

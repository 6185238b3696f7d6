"""`msda export`: from a run or an export, to a folder or a bucket, and to MLflow's registry."""

from collections.abc import Callable
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.runs.folder import MODEL, RECORD, STATISTICS, RunFolder
from msda_dist.runs.settings import TrackingSettings
from msda_dist.runs.stored_run import Step, split_step
from msda_dist.serving import exporting, registering
from msda_dist.serving.checkpoint_models import model_folder
from msda_dist.serving.loading import LACKS_STATISTICS
from msda_dist.storage.copies import local_copy, output_folder, shown
from msda_dist.storage.files import PathLike
from msda_dist.storage.urls import public


def publish(
    source: PathLike,
    out: PathLike | None,
    register: str | None = None,
    uri: str | None = None,
    experiment: str | None = None,
    takes: str = registering.TENSORS,
    say: Callable[[str], None] = lambda text: None,
    step: Step = None,
) -> str | None:
    """Return the model's address in MLflow, if it is registered. An export needs no `out`."""
    if not register and (uri or experiment is not None):
        raise InputError("--uri and --experiment are for registering. Add --register NAME.")
    if takes not in registering.TAKES or (takes == registering.IMAGES and not register):
        raise InputError("--takes is `tensors` or `images`, and is for --register NAME.")
    if experiment == "":
        raise InputError("--experiment is empty. Give an experiment's name.")
    registry = registering.registry_uri(uri) if register else ""

    def register_export(export: Path) -> str:
        experiment_name = experiment or TrackingSettings().experiment
        address = registering.register(export, str(register), registry, experiment_name, takes)
        say(f"Registered as {address} in {public(registry)}")
        return address

    with model_folder(source, step, _is_at_the_top, say) as path:
        record = RunFolder(path).read(RECORD)
        experiment = experiment or (record["config"]["tracking.experiment"] if record else None)
        if out is None:
            if not (register and exporting.is_export(path)):
                raise InputError("Give --out a folder for the export.")
            return register_export(path)
        with output_folder(out, exporting.FILES, last=MODEL) as folder:
            difference = exporting.export(path, folder)
        if not (path / STATISTICS).exists():
            say(f"Warning: {LACKS_STATISTICS}")
    say(f"The model is in {shown(out)}. onnxruntime agrees with torch to {difference:.0e}.")
    if not register:
        return None
    if record:  # The registered model links to the run that trained it.
        with local_copy(split_step(str(source))[0], _is_at_the_top) as run:
            registering.upload_run(run, registry, experiment)
    with local_copy(out, lambda name: True) as folder:
        return register_export(folder)


def _is_at_the_top(name: str) -> bool:
    return "/" not in name

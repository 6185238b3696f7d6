"""Any checkpoint of a run as a model, in the files that a finished run has."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from msda_dist.config.resolving import config_from
from msda_dist.engine.strategy import section
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.model_files import describe_checkpoints
from msda_dist.job.preparation import prepare
from msda_dist.models.backbone import main_backbone
from msda_dist.models.description import Description
from msda_dist.models.lora import add_lora, merge_lora
from msda_dist.models.network import Network
from msda_dist.runs.checkpoints import Checkpoint
from msda_dist.runs.folder import CONFIG, MODEL, RECORD, WEIGHTS, RunFolder, changed_keys
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.stored_model import reporting_damage
from msda_dist.runs.stored_run import DamagedCheckpoint, Step, StoredRun, split_step
from msda_dist.storage.copies import NameFilter, local_copy
from msda_dist.storage.files import PathLike
from msda_dist.storage.links import leads_out

Say = Callable[[str], None]


@contextmanager
def model_folder(place: PathLike, step: Step, wanted: NameFilter, say: Say) -> Iterator[Path]:
    """Yield a local folder with the model of an export, a run, or a step of a run.

    A run that has no final model gives its newest checkpoint. `say` is told which one is taken.
    """
    place, named_step = split_step(str(place))
    if None not in (step, named_step) and step != named_step:
        raise InputError(f"Both step {named_step} and step {step} are given. Leave one out.")
    step = named_step if step is None else step
    with local_copy(place, lambda name: wanted(name) or name == CONFIG) as path:
        if step is None and ((path / MODEL).exists() or not (path / RECORD).exists()):
            yield path
            return
        run = StoredRun.open(place)
        checkpoint = run.load(run.choose(step)) if step is not None else _newest(run, say)
        say(_which(run, checkpoint.step, is_newest=step is None))
        with tempfile.TemporaryDirectory(prefix="msda-", ignore_cleanup_errors=True) as scratch:
            with reporting_damage(path / RECORD):
                _write_model(RunFolder(Path(scratch)), run, checkpoint, path)
            del checkpoint  # The optimiser's state is larger than the model.
            yield Path(scratch)


def _newest(run: StoredRun, say: Say) -> Checkpoint:
    for step in list(run.notes)[:-1]:
        try:
            return run.load(step)
        except DamagedCheckpoint as damage:
            say(f"{damage} Falling back to the one before.")
    return run.load(run.choose(min(run.notes, default=None)))


def _which(run: StoredRun, step: int, is_newest: bool) -> str:
    which = "its newest checkpoint," if is_newest else "its checkpoint"
    which += f" at step {step} of {run.record['steps']}"
    if run.result:
        return f"The run in {run} has finished. This uses {which}, and not its final model."
    if run.failure:
        return f"The run in {run} has failed, so this uses {which}. {run.failure['reason']}"
    return f"The run in {run} has not finished, so this uses {which}."


def _write_model(folder: RunFolder, run: StoredRun, checkpoint: Checkpoint, source: Path) -> None:
    record = run.record if "description" in run.record else _upgraded(run, source)
    stored = record["description"]
    description = Description.from_json(stored)
    weights = {
        name: tensor
        for name, tensor in section(checkpoint.tensors, "model/").items()
        if name.partition(".")[0] in description.parts
    }
    if rank := run.record["config"].get("model.lora"):
        weights = _with_lora_merged(weights, description, rank)
    save_file(weights, folder / WEIGHTS)
    about: dict[str, Any] = {"step": checkpoint.step, "steps": run.record["steps"]}
    about |= {key: record[key] for key in ("oracle", "target_labels")}
    about["warnings"] = list(checkpoint.run_state["warnings"].values())
    if run.failure:
        about["warnings"].append(f"Its run failed later. {run.failure['reason']}")
    folder.write(MODEL, stored | {"checkpoint": about})
    folder.write(RECORD, run.record)
    is_private = leads_out(source / SOURCE, source) and not description.needs_method
    if (source / SOURCE).exists() and not is_private:
        (folder / SOURCE).write_bytes((source / SOURCE).read_bytes())


def _upgraded(run: StoredRun, folder: Path) -> dict[str, Any]:
    """An earlier release's `run.json` does not describe its model. Its config and shards do."""
    on_a_cpu = {"engine.strategy": "ddp", "engine.device": "cpu", "engine.compile": False}
    try:
        config = config_from(str(folder / CONFIG), on_a_cpu | {"engine.cuda_graphs": False})
        prepared = prepare(config, World.alone(torch.device("cpu")))
    except InputError as error:
        raise InputError(
            f"The run in {run} is from an earlier release, so its checkpoints need its shards and "
            f"its starting weights. {error}"
        ) from None
    if changed := changed_keys(run.record["identity"], prepared.identity):
        raise InputError(
            f"The run in {run} is from an earlier release, so its checkpoints need what it was "
            f"trained with. Put back: {changed[0]}."
        )
    return run.record | describe_checkpoints(prepared)


def _with_lora_merged(
    weights: dict[str, Tensor], description: Description, rank: int
) -> dict[str, Tensor]:
    backbone = main_backbone(Network(description.architecture))
    add_lora(backbone, rank)
    backbone.load_state_dict(section(weights, "backbone."))
    merge_lora(backbone.net)
    rest = {name: tensor for name, tensor in weights.items() if not name.startswith("backbone.")}
    return rest | backbone.state_dict(prefix="backbone.")

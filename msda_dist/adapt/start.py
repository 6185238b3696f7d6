"""The model of `msda adapt --from`. The folder keeps a copy, so that later rounds need no other."""

import shutil
from pathlib import Path

from msda_dist.adapt.folder import START, is_source_free, mark
from msda_dist.errors import InputError
from msda_dist.runs.folder import MODEL, STATISTICS, WEIGHTS, RunFolder
from msda_dist.runs.stored_model import stored_model
from msda_dist.serving.exporting import describe
from msda_dist.serving.loading import statistics_of
from msda_dist.serving.model import Model
from msda_dist.settings import Values
from msda_dist.storage import ownership
from msda_dist.storage.copies import shown
from msda_dist.storage.files import PathLike, sha256


def take_start(given: PathLike | None, out: Path, has_begun: bool) -> None:
    """A folder that has begun keeps its start, and refuses another."""
    if given is None:
        if is_source_free(out) and not has_begun:
            shutil.rmtree(out / START, ignore_errors=True)
            (out / ownership.RECORDS / START).unlink()
        return
    statistics_of(model := Model(given, "cpu"))
    if model.folder.path.resolve().is_relative_to(out.resolve()):
        raise InputError(f"--from: {shown(given)} is inside {out}. Give the new site a new --out.")
    if model.description.needs_method:
        raise InputError(
            f"--from: {shown(given)} predicts with its method's own code, which cannot be adapted. "
            "Adapt with the sources."
        )
    if has_begun:
        if not is_source_free(out) or _digest(out / START) != _digest(model.folder.path):
            raise InputError(f"--from: {out} was not begun from that model. Choose another --out.")
        return
    mark(out, START)
    (out / START).mkdir(exist_ok=True)
    for name in WEIGHTS, STATISTICS:
        shutil.copyfile(model.folder / name, out / START / name)
    RunFolder(out / START).write(
        MODEL, {k: v for k, v in describe(model).items() if k != "verdict"}
    )


def start_settings(out: Path) -> Values:
    """The config keys that the start decides."""
    if not is_source_free(out):
        return {}
    if (start := stored_model(str(out / START))) is None:
        raise InputError(f"{out / START} has lost its model. Restore it, or choose another --out.")
    return start.settings | {"method.name": "shot", "model.pretrained": str(out / START)}


def _digest(folder: Path) -> str:
    return sha256(folder / WEIGHTS) + sha256(folder / STATISTICS)

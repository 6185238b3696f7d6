"""What a finished run's network makes of the target and of some source images, kept on the disk."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from msda_dist.adapt.folder import OUTPUTS, START, is_source_free, model_of, runs_in
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import Splits
from msda_dist.data.loading.strata import some_of_each_class
from msda_dist.devices import exact_fp32
from msda_dist.engine.inference import Inference, concatenated
from msda_dist.engine.outputs import ModelOutputs, plain_features
from msda_dist.engine.refitting import most_rows, source_sample, sources_of
from msda_dist.engine.statistics import statistics_of
from msda_dist.engine.world import init_distributed
from msda_dist.errors import InputError
from msda_dist.features.sources import Sources
from msda_dist.job.building import build_inference
from msda_dist.job.preparation import prepare
from msda_dist.job.starting import names_of
from msda_dist.monitoring.statistics import Statistics
from msda_dist.runs.accuracy import Confusion
from msda_dist.runs.folder import RECORD, STATISTICS, RunFolder
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.model import Model

ROWS_AT_ONCE = 4096

_ABOUT, _SOURCES, _HELD_OUT = "outputs.json", "sources.npz", "held_out.npz"
_PER_CLASS, _HELD_OUT_OF_A_SITE = 8, 1000


@dataclass(frozen=True)
class Outputs:
    """The target's arrays have a row for each of its images, and are read only where needed."""

    out: Path
    run: str

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / OUTPUTS / self.run)

    @property
    def model_folder(self) -> Path:
        return model_of(self.out, self.run)

    @property
    def run_id(self) -> str:
        """The model of `--from` is no run here. Its outputs are removed when the data changes."""
        return (RunFolder(self.model_folder).read(RECORD) or {"id": START})["id"]

    def are_current(self) -> bool:
        """They are made from the run alone, whose id changes whenever it is trained again."""
        try:
            about = self.folder.read(_ABOUT) or {}
            is_whole = (
                len(self.logits) == len(self.features) and (self.folder / STATISTICS).exists()
            )
            return about.get("run_id") == self.run_id and is_whole
        except (InputError, OSError, ValueError, EOFError):
            return False

    @property
    def recalls(self) -> np.ndarray:
        """On a few training images of each class, or on what stands in for them."""
        if is_source_free(self.out):
            return self.sources.confusion.diagonal()
        return np.array((self.folder.read(_ABOUT) or {})["recalls"])

    @property
    def logits(self) -> np.ndarray:
        return np.load(self.folder / "logits.npy", mmap_mode="r")

    @property
    def features(self) -> np.ndarray:
        """Their width is 0 if the network cannot take another classifier."""
        return np.load(self.folder / "features.npy", mmap_mode="r")

    @cached_property
    def statistics(self) -> Statistics:
        """They are of this target, whichever the run's model was first adapted to."""
        found = Statistics.read(self.folder / STATISTICS)
        assert found
        return found

    @cached_property
    def sources(self) -> Sources:
        if is_source_free(self.out):
            return self._start.classes.drawn()
        rows = self._arrays(_SOURCES)
        return sources_of(rows, tuple(rows["shares"]), rows.get("names"))

    @cached_property
    def held_out(self) -> Arrays:
        """The `logits`, `features`, `labels` and `sites` of the sources' held-out images."""
        return self._arrays(_HELD_OUT)

    @property
    def _start(self) -> Statistics:
        if (found := Statistics.read(self.out / START / STATISTICS)) is None:
            raise InputError(f"{self.out / START} has lost its {STATISTICS}. Choose another --out.")
        return found

    def _arrays(self, name: str) -> Arrays:
        with np.load(self.folder / name) as file:
            return dict(file)

    def compute(self, config: Config) -> None:
        """Every rank calls this with source-only's `config`, and takes a share of the images."""
        with init_distributed(config.engine) as world, exact_fp32():
            if world.on_rank_zero(self.are_current):
                return
            prepared = prepare(config, world)
            inference = replace(build_inference(prepared, world), dtype=torch.float32)
            splits, model = prepared.splits, Model(self.model_folder, world.device.type)
            outputs = partial(_outputs, model)
            world.on_rank_zero(self._clear)
            for start in range(0, size := len(splits.target), ROWS_AT_ONCE):
                part = splits.target.between(start, start + ROWS_AT_ONCE)
                rows = inference.without_labels().over(part, outputs)
                world.on_rank_zero(partial(self._keep, rows, start, size))
            sources: Arrays = {}
            if splits.labelled:
                count = most_rows(len(splits.classes))
                sources = source_sample(ModelOutputs(model.network, inference), splits, count)
                sources["shares"] = np.array(splits.class_shares)
                if (names := names_of(prepared.method, config, splits, inference)) is not None:
                    sources["names"] = names
            statistics = self._measured(model, sources, splits, inference)
            arrays = {_SOURCES: sources, _HELD_OUT: _held_out(outputs, splits, inference)}
            recalls = _recalls(outputs, splits, inference) if splits.labelled else []
            world.on_rank_zero(lambda: self._finish(arrays, statistics, recalls))

    def _measured(
        self, model: Model, rows: Arrays, splits: Splits, inference: Inference
    ) -> Statistics:
        if model.statistics and self.run in runs_in(self.out):
            return model.statistics
        if rows:  # The run is the first release's.
            sources, names = sources_of(rows, splits.class_shares), splits.sources
        else:
            sources, names = self._start.classes.drawn(), self._start.sources
        return statistics_of(ModelOutputs(model.network, inference), sources, names, splits)

    def _clear(self) -> None:
        shutil.rmtree(self.folder.path, ignore_errors=True)
        self.folder.path.mkdir(parents=True)

    def _keep(self, rows: Arrays, start: int, size: int) -> None:
        for name in "logits", "features":
            with (self.folder / f"{name}.npy").open("ab") as file:
                if not start:
                    shape = size, rows[name].shape[1]
                    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows[name].astype("<f4").tobytes())

    def _finish(
        self, files: dict[str, Arrays], statistics: Statistics, recalls: list[float]
    ) -> None:
        for name, arrays in files.items():
            np.savez(self.folder / name, **arrays)  # type: ignore[arg-type]
        statistics.write(self.folder / STATISTICS)
        self.folder.write(_ABOUT, {"run_id": self.run_id, "recalls": recalls})


def _outputs(model: Model, inputs: Tensor) -> dict[str, Tensor]:
    logits, features = model.network.predict(inputs)
    features = plain_features(model.network, inputs, features)
    return {
        "logits": logits,
        "features": features[:, :0] if model.description.needs_method else features,
    }


def _held_out(outputs: Callable, splits: Splits, inference: Inference) -> Arrays:
    found = []
    for subset in splits.validation:
        rows = inference.over(subset.between(0, _HELD_OUT_OF_A_SITE), outputs)
        found.append(
            rows | {"sites": np.full(len(rows["ids"]), splits.sources.index(subset.domain))}
        )
    return concatenated(found) if found else {}


def _recalls(outputs: Callable, splits: Splits, inference: Inference) -> list[float]:
    known = some_of_each_class(splits.labelled, _PER_CLASS, inference.inputs.reader.store)
    rows = inference.over(known, outputs)
    rows["predictions"] = rows["logits"].argmax(1)
    return Confusion(rows, len(splits.classes)).recalls.tolist()

"""What a finished run's network makes of the target and of some source images, kept on the disk."""

import shutil
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from msda_dist.adapting.folder import OUTPUTS
from msda_dist.config.schema import Config
from msda_dist.data.loading.strata import strata
from msda_dist.data.loading.subsets import Subset
from msda_dist.engine.hardware import exact_fp32
from msda_dist.engine.refitting import features_of, source_rows
from msda_dist.engine.world import init_distributed
from msda_dist.errors import InputError
from msda_dist.job.building import build_inference
from msda_dist.job.preparation import prepare
from msda_dist.models.heads import LinearHead
from msda_dist.runs.accuracy import Confusion
from msda_dist.runs.folder import RECORD, RunFolder
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.model import Model

ROWS_AT_ONCE = 4096

_ABOUT = "outputs.json"
_PER_CLASS = 8


@dataclass(frozen=True)
class Outputs:
    """The target's arrays have a row for each of its images, and are read only where needed."""

    out: Path
    run: str

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.out / OUTPUTS / self.run)

    @property
    def run_id(self) -> str:
        return (RunFolder(self.out / self.run).read(RECORD) or {})["id"]

    def are_current(self) -> bool:
        """They are made from the run alone, whose id changes whenever it is trained again."""
        try:
            about = self.folder.read(_ABOUT) or {}
            return about.get("run_id") == self.run_id and len(self.logits) == len(self.features)
        except (InputError, OSError, ValueError, EOFError):
            return False

    @property
    def recalls(self) -> np.ndarray:
        """On a few training images of each class."""
        return np.array((self.folder.read(_ABOUT) or {})["recalls"])

    @property
    def logits(self) -> np.ndarray:
        return np.load(self.folder / "logits.npy", mmap_mode="r")

    @property
    def features(self) -> np.ndarray:
        """Their width is 0 if the network cannot take another classifier."""
        return np.load(self.folder / "features.npy", mmap_mode="r")

    @cached_property
    def sources(self) -> Arrays:
        with np.load(self.folder / "sources.npz") as file:
            return dict(file)

    def compute(self, config: Config) -> None:
        """Every rank calls this with source-only's `config`, and takes a share of the images."""
        with init_distributed(config.engine) as world, exact_fp32():
            if world.on_rank_zero(self.are_current):
                return
            prepared = prepare(config, world)
            inference = replace(build_inference(prepared, world), dtype=torch.float32)
            splits, model = prepared.splits, Model(self.out / self.run, world.device.type)
            network, description = model.network, model.description
            is_linear = isinstance(description.architecture.head, LinearHead)
            takes_heads = is_linear and not description.needs_method

            def outputs(inputs: Tensor) -> dict[str, Tensor]:
                logits, features = network.predict(inputs)
                if description.architecture.adapter:
                    features = features_of(network, inputs)
                return {"logits": logits, "features": features if takes_heads else logits[:, :0]}

            world.on_rank_zero(self._clear)
            for start in range(0, size := len(splits.target), ROWS_AT_ONCE):
                part = splits.target.between(start, start + ROWS_AT_ONCE)
                rows = inference.without_labels().over(part, outputs)
                world.on_rank_zero(partial(self._keep, rows, start, size))
            sources = source_rows(network, splits, inference) if takes_heads else {}
            cells = strata(splits.labelled, "classes", prepared.store)
            known = sum((cell.subset.between(0, _PER_CLASS) for cell in cells), Subset("", ()))
            rows = inference.over(known, outputs)
            rows["predictions"] = rows["logits"].argmax(1)
            recalls = Confusion(rows, len(splits.classes)).recalls.tolist()
            world.on_rank_zero(lambda: self._finish(sources, recalls))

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

    def _finish(self, sources: Arrays, recalls: list[float]) -> None:
        np.savez(self.folder / "sources.npz", **sources)  # type: ignore[arg-type]
        self.folder.write(_ABOUT, {"run_id": self.run_id, "recalls": recalls})

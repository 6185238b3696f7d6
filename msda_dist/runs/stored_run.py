"""A run in a folder or a bucket, finished or not, and the checkpoints that users name in it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from msda_dist.errors import InputError
from msda_dist.runs import checkpoints
from msda_dist.runs.folder import CHECKPOINTS, FAILURE, RECORD, RESULT, RunFolder
from msda_dist.storage import urls
from msda_dist.storage.copies import local_copy, shown
from msda_dist.storage.files import is_file, typed_path

Step = int | Literal["best"] | None
"""A checkpoint's step, the one that `run.keep_best` kept, or None for the newest."""

_WITH_STEP = re.compile(rf"(.+?)(?:/?@(\d{{1,18}}|best)|/{CHECKPOINTS}/step-(\d{{1,18}})/?)", re.S)


def split_step(text: str) -> tuple[str, Step]:
    """Split `RUN@STEP`, `RUN@best` or `RUN/checkpoints/step-N`. A run's name may look like one."""
    if not (match := _WITH_STEP.fullmatch(text)) or is_file(Path(text, RECORD)):
        return text, None
    step = match[2] or match[3]
    return match[1], "best" if step == "best" else int(step)


def with_step(place: str, step: Step) -> str:
    return place if step is None else f"{place}@{step}"


def absolute(text: str) -> str:
    """`RUN[@STEP]`, as it is named from any folder."""
    place, step = split_step(text)
    return with_step(place if urls.is_url(place) else str(typed_path(place).resolve()), step)


def public(text: str) -> str:
    """`RUN[@STEP]` without credentials. In a URL, all before the last `@` would pass for them."""
    place, step = split_step(text)
    return with_step(urls.public(place), step)


@dataclass(frozen=True)
class StoredRun:
    place: str
    """A path, or a URL with any credentials. `str` gives it without them."""
    record: dict[str, Any]
    result: dict[str, Any]
    failure: dict[str, Any]
    notes: dict[int, dict[str, Any]]
    """What each checkpoint records beside its tensors, by step, newest first."""

    @classmethod
    def open(cls, place: str) -> Self:
        """From a bucket, this fetches no tensors."""
        files = RECORD, RESULT, FAILURE, checkpoints.MARKER
        with local_copy(place, lambda name: name.rpartition("/")[2] in files) as path:
            folder = RunFolder(path)
            if (record := folder.read(RECORD)) is None:
                raise InputError(
                    f"{shown(place)} is not a run: it has no {RECORD}. Only a run has checkpoints. "
                    "Give its folder as RUN, or as RUN@STEP."
                )
            stored = checkpoints.stored(folder / CHECKPOINTS)
            notes = {step: checkpoints.notes(each) for step, each in stored.items()}
            return cls(place, record, folder.read(RESULT) or {}, folder.read(FAILURE) or {}, notes)

    def __str__(self) -> str:
        return shown(self.place)

    @property
    def is_oracle(self) -> bool:
        """Runs from before `run.json` had this field tell it by their result, or their method."""
        by_name = self.record["identity"]["method.name"] == "oracle"
        return (self.result or self.record).get("oracle", by_name)

    def choose(self, step: Step) -> int:
        """The step of a checkpoint that the run has."""
        if not self.notes:
            raise InputError(f"The run in {self} has no checkpoint. {self._why_no_checkpoint()}")
        if step == "best":
            best = next((notes["best"] for notes in self.notes.values() if notes.get("best")), None)
            if not best:
                raise InputError(
                    f"The run in {self} has no best checkpoint, which needs run.keep_best=SCORE. "
                    f"Give one of its steps: {self._steps()}."
                )
            step = int(best["step"])
        if step is not None and step not in self.notes:
            raise InputError(
                f"The run in {self} has no checkpoint at step {step}. It has: {self._steps()}. "
                "run.checkpoint_every and run.keep_checkpoints decide which a run keeps."
            )
        return max(self.notes) if step is None else step

    def load(self, step: int) -> checkpoints.Checkpoint:
        def is_wanted(name: str) -> bool:
            *folders, _ = name.split("/")
            return step in checkpoints.steps_among(folders)

        with local_copy(self.place, is_wanted) as path:
            try:
                return checkpoints.load(checkpoints.stored(path / CHECKPOINTS)[step], step)
            except checkpoints.DAMAGE as error:
                raise DamagedCheckpoint(
                    f"The checkpoint at step {step} of {self} is damaged or gone ({error}). "
                    f"The run's checkpoints: {self._steps()}."
                ) from None

    def _steps(self) -> str:
        return ", ".join(map(str, sorted(self.notes)))

    def _why_no_checkpoint(self) -> str:
        if self.result:
            return "It has only its final model, which a new run can take as model.pretrained."
        if self.failure:
            return f"It failed before it saved one: {self.failure['reason']}"
        return "It has not finished, or saved one yet. Wait for it, or run its command again."


class DamagedCheckpoint(InputError):
    """A caller that wanted the newest checkpoint may take the one before."""

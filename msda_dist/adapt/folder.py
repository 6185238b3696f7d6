"""What `msda adapt` keeps in its folder."""

import shutil
from pathlib import Path

from msda_dist.errors import InputError
from msda_dist.runs.folder import RESULT, RunFolder
from msda_dist.storage import ownership
from msda_dist.storage.links import refuse_links_out

SHARDS = "shards"
PLAN = "plan.json"
RUNS = SOURCE_ONLY_RUN, ADAPTED_RUN = "source_only", "adapted"
"""The two runs' folders. A candidate that is just one of the runs has its name."""
START = "start"
"""A copy of the model that `--from` gave."""
TRIALS = "trials"
EARLIER_RUN = "earlier"
"""The source-only run of a smaller budget, from which the present one goes on."""
FINE_TUNED = "fine_tuned"
"""The runs that have learnt from the target's labels."""
GUESSES = "guesses.csv"
FITS = "fits"
EXPORT = "model"
PREDICTIONS = "predictions.csv"
SAMPLE, SAMPLE_IMAGES, SAMPLE_RECORD = "sample.csv", "sample", "sample.json"
LABELLING_PAGE = "label.html"
LABEL_LOG = "labels.jsonl"
VERDICT = "verdict.json"

_OURS = (
    *(SHARDS, PLAN, *RUNS, START, GUESSES, FITS, EXPORT, PREDICTIONS, VERDICT, "figures"),
    *(SAMPLE, SAMPLE_IMAGES, SAMPLE_RECORD, LABELLING_PAGE, LABEL_LOG),
    *(TRIALS, EARLIER_RUN, FINE_TUNED),
)
_IN_A_RUN = (
    *("run.json", "config.yaml", "metrics.jsonl", "result.json", "trace.json", "report.html"),
    *("model.json", "model.safetensors", "statistics.safetensors", "method.py"),
    *("checkpoints", "snapshots", "figures"),
)


def check_outside(out: Path, source: Path) -> None:
    """A build would read our files as a domain."""
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} is inside {source}, which holds the images. Choose another --out.")


def check_usable(out: Path, source: Path) -> None:
    """Refuse a folder among the images, or one where we would overwrite the user's files."""
    check_outside(out, source)
    refuse_links_out(out, [*_OURS, *(hidden.name for hidden in out.glob(".*"))])
    if not out.is_file() and "recipe" in (RunFolder(out).read(PLAN) or {}):
        return
    # A first start that failed early has left these, and marks that they are its own.
    ours = tuple(name for name in (SHARDS, START) if (out / ownership.RECORDS / name).exists())
    if out.is_file() or ownership.foreign_files(out, ours):
        raise InputError(f"{out} is not empty, and is not `msda adapt`'s. Give --out a new folder.")


def mark(out: Path, name: str) -> None:
    """Record that `name` is ours, before it is written."""
    (out / ownership.RECORDS).mkdir(exist_ok=True)
    (out / ownership.RECORDS / name).touch()


def is_source_free(out: Path) -> bool:
    return (out / ownership.RECORDS / START).exists()


def runs_in(out: Path) -> tuple[str, ...]:
    """With `--from`, that model takes the place of source-only, and is not trained."""
    return (ADAPTED_RUN,) if is_source_free(out) else RUNS


def unfinished_runs(out: Path) -> list[str]:
    return [run for run in runs_in(out) if not (out / run / RESULT).exists()]


def has_begun(out: Path) -> bool:
    """Whether any training has been done, which other settings would throw away."""
    runs = [out / runs_in(out)[0], out / EARLIER_RUN, *(out / TRIALS).glob("*/")]
    return any(RunFolder(run).has_progress() for run in runs) or any((out / TRIALS).glob("*.npz"))


def model_of(out: Path, run: str) -> Path:
    return out / (run if run in runs_in(out) else START)


def discard_run(path: Path) -> None:
    """Remove a run that was made from other data, unless the user has put something in it."""
    if (others := ownership.foreign_files(path, _IN_A_RUN)) and not ownership.may_overwrite():
        raise InputError(
            f"{path} must be trained again, and has {others[0]}, which msda did not write. Move "
            "that away, or give --overwrite."
        )
    ownership.check_replaceable(path / "report.html", ownership.always)
    if path.exists():
        shutil.rmtree(doomed := path.with_name(".removed"), ignore_errors=True)
        shutil.rmtree(path.rename(doomed))

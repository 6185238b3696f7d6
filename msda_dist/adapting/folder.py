"""What `msda adapt` keeps in its folder."""

from pathlib import Path

from msda_dist.errors import InputError

SHARDS = "shards"
PLAN = "plan.json"
CANDIDATES = SOURCE_ONLY, ADAPTED = "source_only", "adapted"
EVIDENCE = "evidence.npz"
MODEL = "model"
PREDICTIONS = "predictions.csv"
SAMPLE, SAMPLE_IMAGES, SAMPLE_RECORD = "sample.csv", "sample", "sample.json"
VERDICT = "verdict.json"


def check_usable(out: Path, source: Path) -> None:
    """Refuse a folder where we would overwrite the user's files, or ours be read as a domain."""
    if out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} is inside {source}, which holds the images. Choose another --out.")
    is_ours = (out / ".lock").exists() or (out / PLAN).exists()
    if out.exists() and not is_ours and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Give --out a new folder.")

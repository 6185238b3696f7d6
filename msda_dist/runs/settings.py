"""The `run` and `tracking` sections of the config. No key of theirs is in a run's identity."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from msda_dist.settings import CommaSeparated, PathOrUrl, Settings


class RunSettings(Settings):
    dir: PathOrUrl | None = None
    """The run folder, or a bucket's URL. Default: under `./runs`, named after the config."""
    shares_folder: bool = False
    """Start in a `run.dir` that has other files than a scheduler's logs. None is replaced."""
    name: str | None = None
    """The run's label in tables and in MLflow. Default: the method's name."""
    as_in: Literal["cmss", "cmsda"] | None = None
    """Apply all that this paper states, over the recipe and under the keys that you type."""
    benchmark: str | None = None
    """The benchmark whose network and batch `run.as_in` takes. Its recipes set it."""
    log_every: PositiveInt = 10
    """Steps between lines of `metrics.jsonl`. The first and the last step are always logged."""
    checkpoint_every: PositiveInt | None = None
    """Steps between checkpoints, in addition to those by the clock."""
    checkpoint_minutes: PositiveFloat | None = 10
    """The longest time between checkpoints."""
    keep_checkpoints: PositiveInt = 2
    """How many of the latest to keep. With 1 there is none to fall back on."""
    keep_best: Literal["source_validation", "infomax", "bnm", "class_ami"] | None = None
    """Also keep the checkpoint that is best by this score: `source_validation`, `infomax`, `bnm` or
    `class_ami`. None of them reads a target label."""
    stop_on: Annotated[tuple[Literal["divergence", "collapse"], ...], CommaSeparated] = ()
    """End the run on `divergence`, `collapse` or both, as the [guards](runs.md#guards) find them.
    In a study the default is both, and `[]` turns them off."""
    evaluate_every: PositiveInt | None = None
    """Steps between full evaluations, for the log only. Default: at the end alone."""
    snapshots: Literal["auto"] | NonNegativeInt = "auto"
    """How many snapshots to take, evenly spaced, the last at the end. `auto`: up to 4, as far as
    they cost under about 2% of the steps' time."""
    snapshot_images: int = Field(default=256, ge=1, le=10_000)
    """Images of each domain in a snapshot. More than 8 sources share those of 8."""
    all_scores: bool = False
    """Compute the scores `bnm` and `class_ami` even above 500 classes, where they are slow."""
    statistics: bool = True
    """Store the statistics that unknown images, drift and `msda adapt --from` need."""
    profile_steps: NonNegativeInt = Field(default=0, le=100)
    """Steps to record with `torch.profiler` in `trace.json`, after a start's first five."""


class TrackingSettings(Settings):
    enabled: bool = True
    """Mirror the run to MLflow, if that is installed."""
    uri: str | None = None
    """Default: `MLFLOW_TRACKING_URI`, else an embedded store at `./runs/mlflow.db`."""
    experiment: str = Field(default="msda", min_length=1)
    """The MLflow experiment. A study has one of its own unless this is given."""

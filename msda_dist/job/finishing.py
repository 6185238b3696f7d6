"""After the last stage: scoring the model, and writing it with its result."""

from typing import Any

from msda_dist.engine.evaluation import coverage_on_sources, evaluate_with_scores, predicted
from msda_dist.engine.image_cache import cached_images
from msda_dist.engine.model_state import ModelState
from msda_dist.engine.snapshots import Snapshots
from msda_dist.engine.world import World
from msda_dist.features.linear import Linear
from msda_dist.job.model_files import write_model
from msda_dist.job.preparation import Prepared
from msda_dist.job.result import describe_run, never_found, seconds_by_part
from msda_dist.models.backbone import main_backbone
from msda_dist.runs.accuracy import accuracy
from msda_dist.runs.folder import RESULT, SNAPSHOTS, STATISTICS
from msda_dist.stages.data import Data
from msda_dist.stages.training import TrainingRun


def take_last_snapshot(model: ModelState, prepared: Prepared, run: TrainingRun) -> None:
    """Reports and studies take a run's last snapshot for that of its final model."""
    if prepared.config.run.snapshots != 0:
        snapshots = Snapshots(run.folder / SNAPSHOTS, prepared.splits, prepared.config.run)
        with run.stopwatch.timing("snapshots"):
            _, warnings = snapshots.take(model, prepared.steps)
        run.state.forget_collapse(prepared.steps)
        run.state.warn(prepared.steps, warnings, run.display)


def finish(
    model: ModelState, data: Data, prepared: Prepared, run: TrainingRun, world: World
) -> dict[str, Any]:
    """Every rank calls this, and gets the content of `result.json`."""
    run.stopwatch.switch("evaluation")
    coverage = coverage_on_sources(model)
    result = evaluate_with_scores(model, prepared.config.run.all_scores)
    result |= {"refit": None, "resumed_from_step": None}
    result |= {"cached_images": cached_images(run.loader), **model.figures}
    if data.zero_shot_weights is not None:
        result["names"] = _figures_of_names(
            model, data, Linear.without_bias(data.zero_shot_weights)
        )
    if missed := never_found(result["target"]):
        run.state.warnings["never found"] = missed
        run.display.warn(missed)

    run.stopwatch.switch("writing")
    result |= describe_run(prepared, result.get("engine", {}), run.state, world)

    def write() -> dict[str, float]:
        if model.statistics:
            model.statistics.write(run.folder / STATISTICS)
        write_model(run.folder, model.merge_into(model.network), prepared, coverage)
        seconds = seconds_by_part(run.stopwatch)
        run.folder.write(RESULT, result | {"seconds": seconds})
        return seconds

    return result | {"seconds": world.on_rank_zero(write)}


def _figures_of_names(model: ModelState, data: Data, text_head: Linear) -> dict[str, Any]:
    figures: dict[str, Any] = {"zero_shot_accuracy": None}
    if main_backbone(model.network).is_frozen:  # Training moves any other away from its texts.
        rows = predicted(model.with_head(text_head), data.splits.test)
        figures["zero_shot_accuracy"] = accuracy(rows)
    if (sources := model.sources) and model.head:
        figures["trust"] = model.cache.inference.world.on_rank_zero(lambda: sources.zero_shot_trust)
    return figures

"""Choosing a backbone, size, batch and schedule for the images, the machine and the time."""

import io
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from PIL import Image

from msda_dist import devices
from msda_dist.adapt.class_names import are_useful, zero_shot_on_sources
from msda_dist.adapt.folder import ADAPTED_RUN, RUNS, SOURCE_ONLY_RUN
from msda_dist.config.defaults import Defaults
from msda_dist.config.recipe_files import read_recipe
from msda_dist.config.resolving import resolve
from msda_dist.config.schema import Config
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import Splits, make_splits
from msda_dist.data.store import Store
from msda_dist.engine.feature_cache import features_of, uncached
from msda_dist.engine.world import World, device_of_this_rank
from msda_dist.errors import Failure, InputError, first_line
from msda_dist.job.cost import measure
from msda_dist.job.preparation import check_batches, completed, prepare
from msda_dist.methods.source_only import SourceOnly
from msda_dist.models import vision_language
from msda_dist.models.backbone import main_backbone
from msda_dist.models.catalogue import BUILT_IN_NETS
from msda_dist.settings import Values

_METHOD = "cmsda_plus"
_SMALL_IMAGES = 48
"""Up to this many pixels a side, a network is trained from scratch."""
_MINUTES_PER_IMAGE, _MIN_MINUTES = 15 / 2500, 15
_FIXED_SECONDS = 60
"""The time that starting, exporting and reporting take."""
_MIN_STEPS, _PASSES = 60, 4
_FROZEN_SIZES, _FROZEN_STEP_SECONDS = (224, 168, 112, 84, 56), 0.05
_UNBALANCED = 10
_NOT_FROZEN = {"model.frozen", "model.pretrained", "model.trainable_blocks", "model.lora"}
_DECIDE_THE_BACKBONE = {"model.backbone", "model.pretrained", "data.image_size"}

_NAMES_RECIPE, _NAMES_COST = "frozen-siglip", 3.2
"""SigLIP's pass over an image takes this many times as long as DINOv2's."""
_SOURCE_FREE_PASSES, _SOURCE_FREE_RATE = 10, 0.1

_GENTLE = {
    "augment.operations": "identity,brightness,contrast,sharpness,rotate",
    "augment.magnitudes.brightness": "0.8,1.2",
    "augment.magnitudes.contrast": "0.8,1.2",
    "augment.magnitudes.sharpness": "0.8,1.2",
    "augment.magnitudes.rotate": "-5,5",
    "augment.rounds": 1,
    "augment.shift": 0.02,
    "augment.cutout": 0,
}


@dataclass(frozen=True)
class Plan:
    recipe: Values
    """A built-in recipe, with the chosen values in place of its own."""
    overrides: Values
    """The user's own values, which are applied last."""
    defaults: Defaults = field(default_factory=Defaults.today)

    def config(self, run: str, fixed: Values) -> Config:
        """The two runs differ in their method alone."""
        settings = {"method.name": _METHOD, **self.overrides}
        if run != ADAPTED_RUN:
            settings = {k: v for k, v in settings.items() if not k.startswith("method.")}
            settings["method.name"] = SourceOnly.name
        return resolve(self.recipe, {**settings, **fixed}, defaults=self.defaults)

    def with_values(self, values: Values) -> "Plan":
        """Dotted keys follow the recipe's sections, and so take their place."""
        return replace(self, recipe={**self.recipe, **values})


def make_plan(
    store: Store,
    fixed: Values,
    overrides: Values,
    gentle: bool,
    minutes: float | None,
    ranks: int = 1,
    say: Callable[[str], None] = lambda text: None,
) -> tuple[Plan, float]:
    """Return a plan, and the minutes that it should take.

    `fixed` names the shards and the target. Without `minutes`, the number of images sets them.
    """
    config = Plan({}, overrides).config(ADAPTED_RUN, fixed)
    splits = make_splits(store, config.data, config.train.seed)
    plan = _for_the_images(store, splits, config, overrides | fixed, gentle)
    plan = replace(plan, overrides=overrides)
    config = plan.config(ADAPTED_RUN, fixed)
    check_batches(config.data, ranks)
    if config.method_class.trains_on_target_labels:
        raise InputError(
            f"{config.method_class.name} needs the target's labels. Use `msda train` for it."
        )

    images = sum(map(len, (*splits.labelled, *splits.validation, splits.target)))
    budget = 60 * (minutes or max(_MIN_MINUTES, images * _MINUTES_PER_IMAGE)) - _FIXED_SECONDS
    steps = completed(config, splits)[1]
    if config.model.frozen:
        step_seconds = _FROZEN_STEP_SECONDS
        plan, inference = _frozen_plan(plan, fixed, splits, images, 0.8 * budget, ranks, say)
    else:
        runs = RUNS if splits.sources else [ADAPTED_RUN]
        costs = [measure(plan.config(run, fixed)) for run in runs]
        step_seconds = sum(cost.step_seconds for cost in costs)
        inference = 4 * (len(splits.target) + 1000) * costs[0].image_seconds
    if not overrides.keys() & {"train.steps", "train.epochs"}:
        wanted = max(steps, _PASSES * images // config.data.source_batch)
        if not splits.sources:
            wanted = _SOURCE_FREE_PASSES * images // config.data.target_batch
        steps = max(_MIN_STEPS, min(wanted, int((budget - inference) / step_seconds) // 10 * 10))
    seconds = _FIXED_SECONDS + inference + steps * step_seconds
    return plan.with_values({"train.steps": steps}), seconds / 60


def _frozen_plan(
    plan: Plan,
    fixed: Values,
    splits: Splits,
    images: int,
    seconds: float,
    ranks: int,
    say: Callable[[str], None],
) -> tuple[Plan, float]:
    """The best size and backbone whose features take under `seconds`, and the time they take."""
    given = (plan.overrides | fixed).keys()
    for size in _FROZEN_SIZES:
        plan = plan.with_values({"data.image_size": size})
        image_seconds, missing = _caching_cost(plan.config(ADAPTED_RUN, fixed))
        if image_seconds * missing / ranks <= seconds or "data.image_size" in given:
            break
    has_time = size == _FROZEN_SIZES[0] and _NAMES_COST * image_seconds * images / ranks <= seconds
    may_try_names = has_time and not given & _DECIDE_THE_BACKBONE
    if may_try_names and (named := _with_names(plan, fixed, splits, say)):
        return named, math.prod(_caching_cost(named.config(ADAPTED_RUN, fixed))) / ranks
    return plan, image_seconds * missing / ranks


def _with_names(
    plan: Plan, fixed: Values, splits: Splits, say: Callable[[str], None]
) -> Plan | None:
    """The plan on a vision-language backbone, if that knows the classes by their names."""
    if not vision_language.is_installed():
        say("There is time to try the classes' names, which needs the `names` extra.")
        return None
    backbone = read_recipe(_NAMES_RECIPE)["model"]["backbone"]
    named = plan.with_values({"model.backbone": backbone, "model.text_head": True})
    try:
        accuracy = zero_shot_on_sources(named.config(SOURCE_ONLY_RUN, fixed))
    except (Failure, OSError) as error:
        say(f"Warning: the classes' names could not be tried ({first_line(error)})")
        return None
    is_useful = are_useful(accuracy, len(splits.classes))
    so = "they are used" if is_useful else "they are not used"
    say(f"The classes' names alone get {accuracy:.0%} of some source images right, so {so}.")
    return named if is_useful else None


def describe(config: Config) -> str:
    height, width = config.data.height_width
    sources = "" if config.data.classes else f"{config.data.source_batch} source and "
    frozen = ", frozen" if config.model.frozen else ""
    return (
        f"Backbone: {config.model.backbone.partition('@')[0]}{frozen}, at {height}×{width}. "
        f"{config.train.steps or 0:,} steps of {sources}"
        f"{config.data.target_batch} target images."
    )


def _for_the_images(
    store: Store, splits: Splits, given: Config, overrides: Values, gentle: bool
) -> Plan:
    side, model = _usual_side(store, splits), given.model
    is_named = "model.backbone" in overrides
    if model.backbone in BUILT_IN_NETS or (side <= _SMALL_IMAGES and not is_named):
        name, size = "digits-small", min(max(side, 16), 48 if gentle else 32)
    elif model.frozen or not (gentle or is_named or overrides.keys() & _NOT_FROZEN):
        name, size = "pacs-dinov2", _FROZEN_SIZES[0]
    else:
        name, size = "pacs-small", min(max(side, 64), 224 if gentle or _has_gpu(given) else 96)
    values: Values = {"data.image_size": size, "data.validation": 0.1}
    values |= {"tracking.enabled": False, "run.snapshots": 1, "run.checkpoint_minutes": 1}
    if name == "pacs-small" and gentle and not _has_gpu(given):
        values |= {"data.source_batch": 24, "data.target_batch": 16}
    is_unbalanced = max(splits.class_shares) > _UNBALANCED * min(splits.class_shares)
    values["data.sampling"] = "classes" if is_unbalanced else "pooled"
    recipe = read_recipe(name)
    if not splits.sources:  # A trained network needs a far lower rate than one that is learning.
        values["optim.lr"] = _SOURCE_FREE_RATE * float(recipe["optim"]["lr"])
    if name == "digits-small":
        # A network trained from scratch on weak views has nothing to say about a new domain.
        recipe["per_method"][SourceOnly.name] = {"method.views": "strong"}
    if gentle and name != "pacs-dinov2":
        values |= _GENTLE
        recipe["per_method"].setdefault(_METHOD, {})["method.fourier"] = 0
    return Plan(recipe, overrides).with_values(values)


def _usual_side(store: Store, splits: Splits) -> int:
    """The median, over some images of each domain, of the side of a square of their area."""
    samples = [
        sample for subset in (*splits.labelled, splits.target) for sample in subset.between(0, 16)
    ]
    files, _ = ShardReader(store, (8, 8), "squash").stored(samples)
    areas = [math.prod(Image.open(io.BytesIO(file)).size) for file in files]
    return round(statistics.median(areas) ** 0.5)


def _has_gpu(config: Config) -> bool:
    return devices.wants_gpu(config.engine.device)


@torch.no_grad()
def _caching_cost(config: Config) -> tuple[float, int]:
    """A frozen backbone's seconds for an image, and the images whose features are not cached."""
    world = World.alone(device_of_this_rank(config.engine))
    prepared = prepare(config, world)
    backbone = main_backbone(prepared.method).eval().to(world.device)
    images = torch.rand(8, 3, *config.data.height_width, device=world.device)
    for _ in range(2):  # The first pass warms up.
        started = time.perf_counter()
        features_of(backbone, images).cpu()
    image_seconds = (time.perf_counter() - started) / len(images)
    shards = prepared.store.manifest.shards_of(prepared.splits.fingerprints)
    return image_seconds, sum(shard.count for shard in uncached(prepared.loader.inputs, shards))

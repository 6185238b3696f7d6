"""The networks that `msda adapt` may try on some images, and what each costs on this machine."""

import io
import math
import re
import statistics
from collections.abc import Callable
from pathlib import Path

from PIL import Image
from pydantic import BaseModel, Field, PositiveInt

from msda_dist import devices
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.machine import Speed, speed_of
from msda_dist.adapt.planning import Plan
from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import Splits
from msda_dist.data.store import Store
from msda_dist.errors import Failure, first_line
from msda_dist.models import vision_language
from msda_dist.models.catalogue import BUILT_IN_NETS
from msda_dist.settings import Values

DINOV2, SIGLIP, RESNET, FROM_SCRATCH = "dinov2", "siglip", "resnet18", "small_cnn"
_FROZEN_SIZES, _TRAINED_SIZES = (56, 84, 112, 168, 224), (64, 96, 128, 160, 224)
_MAX_SIDE_FROM_SCRATCH = 48
_SIGLIP_COST = 3.2
"""SigLIP's pass over an image takes this many times as long as DINOv2's."""
_SOURCE_FREE_RATE = 0.1
"""A trained network needs a far lower rate than one that is learning."""
_PROBE_ROWS = 2000
"""A fine-tuned network's probes read only so many images, since each needs a pass of its own."""
_MIN_GENTLE_SIZE = 128
_GENTLE = {
    "augment.operations": "identity,brightness,contrast,sharpness,rotate",
    "augment.magnitudes.brightness": "0.8,1.2",
    "augment.magnitudes.contrast": "0.8,1.2",
    "augment.magnitudes.sharpness": "0.8,1.2",
    "augment.magnitudes.rotate": "-5,5",
    "augment.rounds": 1,
    "augment.shift": 0.02,
}
_NAME_A_NETWORK = {"model.backbone", "model.pretrained", "model.text_head"}
_RULE_OUT_FREEZING = {"model.trainable_blocks", "model.lora"}
FOR_EVERY_RUN = {
    "data.group_copies": True,
    "tracking.enabled": False,
    "run.snapshots": 1,
    "run.checkpoint_minutes": 1,
}


class Network(BaseModel):
    name: str = Field(pattern=r"^\w+$")
    recipe: Values
    is_frozen: bool
    sizes: list[PositiveInt] = Field(min_length=1)
    """The sides that its input may have, in increasing order."""
    measured_size: PositiveInt
    speed: Speed
    """At `measured_size`."""

    def step_seconds(self, size: int) -> float:
        return self.speed.step_seconds * (1 if self.is_frozen else self._area(size))

    def image_seconds(self, size: int) -> float:
        return self.speed.image_seconds * self._area(size)

    def largest_size(self, fits: Callable[[int], bool]) -> int:
        """The smallest one if none fits."""
        return max(filter(fits, self.sizes), default=self.sizes[0])

    def _area(self, size: int) -> float:
        return (size / self.measured_size) ** 2


def networks_for(
    store: Store,
    splits: Splits,
    plan: Plan,
    fixed: Values,
    gentle: bool,
    seconds_per_image: float,
    say: Callable[[str], None],
) -> list[Network]:
    """All that the user's keys allow. A frozen backbone may spend `seconds_per_image`."""
    config, given = plan.config(ADAPTED_RUN, fixed), (plan.overrides | fixed).keys()
    side = _usual_side(store, splits)

    def build(name: str, is_frozen: bool, is_built_in: bool) -> Network:
        recipe, sizes = _recipe(name, is_frozen, is_built_in, side)
        if gentle and not is_frozen:
            recipe |= _GENTLE
            sizes = [size for size in sizes if size >= min(_MIN_GENTLE_SIZE, sizes[-1])]
        if "data.image_size" in given:
            sizes = [round(math.prod(config.data.height_width) ** 0.5)]
        if not splits.sources:
            recipe["optim.lr"] = _SOURCE_FREE_RATE * float(recipe["optim"]["lr"])
        # On a GPU, small images say little of the time that large ones take.
        is_gpu = devices.wants_gpu(config.engine.device)
        size = sizes[-1] if is_gpu else sizes[len(sizes) // 2 if is_frozen else 0]
        timed = Plan(recipe | {"data.image_size": size}, plan.overrides)
        speed = speed_of(timed.config(SOURCE_ONLY_RUN if splits.sources else ADAPTED_RUN, fixed))
        return Network(
            name=name,
            recipe=recipe,
            is_frozen=is_frozen,
            sizes=sizes,
            measured_size=size,
            speed=speed,
        )

    if given & _NAME_A_NETWORK:
        is_frozen = bool(config.model.frozen)
        name = DINOV2 if is_frozen else RESNET
        if "model.backbone" in given:
            name = re.sub(r"\W", "_", Path(config.model.backbone.partition("@")[0]).name)[:40]
        return [
            build(name, is_frozen, is_built_in="model.backbone" in given and name in BUILT_IN_NETS)
        ]

    networks: list[Network] = []
    failures: dict[str, Exception] = {}

    def offer(name: str) -> None:
        try:
            networks.append(build(name, name in (DINOV2, SIGLIP), name == FROM_SCRATCH))
        except (Failure, OSError) as error:  # Its weights may be out of reach.
            failures[name] = error

    if config.model.frozen or not given & {"model.frozen", *_RULE_OUT_FREEZING}:
        offer(DINOV2)
        is_quick = any(
            _SIGLIP_COST * network.image_seconds(_FROZEN_SIZES[-1]) <= seconds_per_image
            for network in networks
        )
        if is_quick and "data.image_size" not in given and side > _MAX_SIDE_FROM_SCRATCH:
            if vision_language.is_installed():
                offer(SIGLIP)
            else:
                say("There is time to try the classes' names, which needs the `names` extra.")
    if not config.model.frozen:
        offer(RESNET)
        if side <= _MAX_SIDE_FROM_SCRATCH and not given & _RULE_OUT_FREEZING:
            offer(FROM_SCRATCH)
    if not networks:
        raise next(iter(failures.values()))
    for name, error in failures.items():
        say(f"Warning: {name} cannot be tried ({first_line(error)})")
    return networks


def _recipe(name: str, is_frozen: bool, is_built_in: bool, side: int) -> tuple[Values, list[int]]:
    """A network's recipe, and the sizes that suit it and images of this `side`.

    A built-in network is a small one, which starts from scratch.
    """
    if is_frozen:
        recipe, sizes = read_recipe("pacs-dinov2"), list(_FROZEN_SIZES)
        if name == SIGLIP:
            backbone = read_recipe("frozen-siglip")["model"]["backbone"]
            recipe |= {"model.backbone": backbone, "model.text_head": True}
            sizes = sizes[-1:]
        recipe["data.sampling"] = "classes"
    else:
        recipe = read_recipe("fine-tune") | {"stages.probe.rows": _PROBE_ROWS}
        sizes = [size for size in _TRAINED_SIZES if size <= side] or [_TRAINED_SIZES[0]]
    if is_built_in and not is_frozen:
        scratch = read_recipe("digits-small")
        recipe |= {"model": scratch["model"], "optim": scratch["optim"]}
        recipe |= {f"data.{key}": scratch["data"][key] for key in ("source_batch", "target_batch")}
    if is_built_in:
        sizes = [min(max(side, 16), 32)]
    return recipe | FOR_EVERY_RUN, sizes


def _usual_side(store: Store, splits: Splits) -> int:
    """The median, over some images of each domain, of the side of a square of their area."""
    samples = [
        sample for subset in (*splits.labelled, splits.target) for sample in subset.between(0, 16)
    ]
    files, _ = ShardReader(store, (8, 8), "squash").stored(samples)
    areas = [math.prod(Image.open(io.BytesIO(file)).size) for file in files]
    return round(statistics.median(areas) ** 0.5)

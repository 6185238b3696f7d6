"""Sharing `--minutes` among the trials and the final runs. No clock is read here."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from msda_dist.adapt.folder import ADAPTED_RUN
from msda_dist.adapt.networks import FOR_EVERY_RUN, Network, networks_for
from msda_dist.adapt.planning import Plan
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.store import Store
from msda_dist.errors import InputError
from msda_dist.job.preparation import check_batches, completed
from msda_dist.settings import Values

_MINUTES_PER_IMAGE, _MIN_MINUTES = 15 / 2500, 15
_FIXED_SECONDS = 45
"""The time that starting, exporting and reporting take."""
_TRIAL_SECONDS = 3
"""The time that a trial takes beside its steps and its passes over images."""
_FROZEN_TRIAL, _FIRST_TRIAL, _FURTHER_TRIALS = 0.08, 0.1, 0.15
"""Shares of the budget."""
_ON_LABELS, _AUDIT = 0.3, 0.15
"""Shares that come on top of it."""
_MIN_AUDIT_SECONDS = 30
_ADAPTING_COST = 2.3
"""A step that adapts takes this many times as long as one on the sources alone."""
_MIN_STEPS, _MIN_FURTHER_STEPS, _MIN_ADAPTING_STEPS, _MAX_FROZEN_STEPS = 60, 25, 20, 600
_MAX_STEPS_ON_LABELS = 300
_ENOUGH_STEPS = 400, 2000
_ENOUGH_PASSES, _MAX_PASSES, _SOURCE_FREE_PASSES = 6, 30, 10
"""Time buys larger images once it pays for enough passes, and nothing beyond the most."""
_TRIAL_IMAGES, _TRIAL_IMAGES_OF_A_CLASS = (600, 2000), 16
_SCORED_IN_A_TRIAL = 1.2
"""A trained trial's passes, as a multiple of the images that a frozen trial reads."""
_VALIDATION, _VALIDATION_OF_ONE_SOURCE, _WANTED_HELD_OUT = 0.1, 0.25, 200
_NOMINAL_BATCH = 32


class Length(NamedTuple):
    size: int
    steps: int
    seconds: float


class FinalRuns(NamedTuple):
    size: int
    source_only_steps: int
    adapted_steps: int
    seconds: float


class Budget(BaseModel):
    """All that the lengths and sizes of the trials and the runs are a function of."""

    seconds: float
    networks: list[Network] = Field(min_length=1)
    classes: PositiveInt
    source_images: NonNegativeInt
    target_images: PositiveInt
    ranks: PositiveInt
    given_steps: PositiveInt | None
    """The length of each final run, if the user has set it."""

    def network(self, name: str) -> Network:
        return next(network for network in self.networks if network.name == name)

    @property
    def larger_backbone(self) -> Network | None:
        """A second frozen one. Its trial computes every image's features, which its runs reuse."""
        frozen = [network for network in self.networks if network.is_frozen]
        return frozen[1] if len(frozen) > 1 else None

    @property
    def first_networks(self) -> list[Network]:
        """Those that are always tried."""
        return [network for network in self.networks if network is not self.larger_backbone]

    @property
    def trial_images(self) -> int:
        """How many images a frozen trial reads: to learn from, to be scored on, and to predict."""
        fewest, most = _TRIAL_IMAGES
        costs = [n.image_seconds(n.measured_size) for n in self.first_networks if n.is_frozen]
        afforded = _FROZEN_TRIAL * self.seconds * self.ranks / max(costs) if costs else fewest
        needed = max(fewest, _TRIAL_IMAGES_OF_A_CLASS * self.classes)
        return max(needed, int(min(afforded, most)))

    def frozen_trial(self, network: Network) -> Length:
        if network is self.larger_backbone:
            size = network.sizes[-1]
            return Length(size, 0, self._images * network.image_seconds(size) / self.ranks)
        images = min(self.trial_images, self._images) / self.ranks
        seconds = _FROZEN_TRIAL * self.seconds
        size = network.largest_size(lambda size: images * network.image_seconds(size) <= seconds)
        size = max(size, network.sizes[len(network.sizes) // 3])
        return Length(size, 0, images * network.image_seconds(size))

    def is_quick_to_try(self, frozen: Network) -> bool:
        return self.frozen_trial(frozen).seconds <= _FROZEN_TRIAL * self.seconds

    def first_trial(self, network: Network) -> Length:
        """Fine-tuning on the sources alone. The winner's final run goes on from its trials."""
        seconds, wanted = _FIRST_TRIAL * self.seconds, self._enough_steps // 2
        size = network.largest_size(lambda size: wanted * network.step_seconds(size) <= seconds)
        steps = max(_MIN_STEPS, min(wanted, int(seconds / network.step_seconds(size))))
        steps = min(steps, self.given_steps or steps)
        return Length(size, steps, self._trial_seconds(network, size, steps))

    def second_trial(self, network: Network) -> Length:
        size, steps, _ = self.first_trial(network)
        return Length(size, 2 * steps, self._trial_seconds(network, size, 2 * steps))

    def further_trials(self, network: Network, plain: int, adapting: int) -> Length | None:
        """The length of each of so many trials that go on from the first; None without the time."""
        size, most, _ = self.first_trial(network)
        cost = plain + _ADAPTING_COST * adapting
        steps = int(_FURTHER_TRIALS * self.seconds / cost / network.step_seconds(size))
        if (steps := min(steps, most // 2)) < _MIN_FURTHER_STEPS:
            return None
        seconds = plain * self._trial_seconds(network, size, steps)
        seconds += adapting * self._trial_seconds(network, size, _ADAPTING_COST * steps)
        return Length(size, steps, seconds)

    def final_runs(self, network: Network, seconds: float, adapting_share: float) -> FinalRuns:
        """`seconds` are left, of which a fine-tuned network spends that share on adapting."""
        if network.is_frozen:
            return self._frozen_runs(network, seconds)
        passes = 2 * min(self._images, self.target_images + _TRIAL_IMAGES[1]) / self.ranks

        def affordable_steps(size: int) -> float:
            return (seconds - passes * network.image_seconds(size)) / network.step_seconds(size)

        per_step = 1 - adapting_share + adapting_share / _ADAPTING_COST
        size = network.largest_size(lambda s: per_step * affordable_steps(s) >= self._enough_steps)
        steps = min(affordable_steps(size), self._max_steps / per_step)
        adapted = max(_MIN_ADAPTING_STEPS, int(adapting_share * steps / _ADAPTING_COST))
        source_only = max(_MIN_STEPS, int(steps - _ADAPTING_COST * adapted))
        source_only, adapted = self.given_steps or source_only, self.given_steps or adapted
        cost = source_only + _ADAPTING_COST * adapted
        if not self.source_images:  # The step that was timed is then one that adapts.
            cost = adapted = self.given_steps or max(_MIN_STEPS, int(min(steps, self._max_steps)))
        seconds = cost * network.step_seconds(size) + passes * network.image_seconds(size)
        return FinalRuns(size, source_only, adapted, seconds)

    def steps_on_labels(self, network: Network, size: int, runs: int, adapts: bool) -> int:
        """The length of each of the runs that a round of labelling fine-tunes."""
        step_seconds = network.step_seconds(size) * (_ADAPTING_COST if adapts else 1)
        steps = min(_MAX_STEPS_ON_LABELS, int(_ON_LABELS * self.seconds / runs / step_seconds))
        return min(max(_MIN_STEPS, steps), self.given_steps or _MAX_STEPS_ON_LABELS)

    def audit_size(self, network: Network) -> int | None:
        """The largest input at which every image can pass through the network, if there is one."""
        seconds = max(_MIN_AUDIT_SECONDS, _AUDIT * self.seconds) / self._images
        return max((s for s in network.sizes if network.image_seconds(s) <= seconds), default=None)

    def minutes_for(self, seconds: float) -> float:
        return (seconds + _FIXED_SECONDS) / 60

    def _frozen_runs(self, network: Network, seconds: float) -> FinalRuns:
        both_runs = 2 * network.speed.step_seconds

        def for_features(size: int) -> float:
            missing = 0 if network is self.larger_backbone else self._images
            return missing * network.image_seconds(size) / self.ranks

        size = network.largest_size(lambda s: for_features(s) + _MIN_STEPS * both_runs <= seconds)
        steps = min(_MAX_FROZEN_STEPS, int((seconds - for_features(size)) / both_runs))
        steps = self.given_steps or max(_MIN_STEPS, steps)
        return FinalRuns(size, steps, steps, for_features(size) + steps * both_runs)

    def _trial_seconds(self, network: Network, size: int, steps: float) -> float:
        images = min(_SCORED_IN_A_TRIAL * self.trial_images, self._images) / self.ranks
        return (
            _TRIAL_SECONDS
            + steps * network.step_seconds(size)
            + images * network.image_seconds(size)
        )

    @property
    def _images(self) -> int:
        return self.source_images + self.target_images

    @property
    def _enough_steps(self) -> int:
        fewest, most = _ENOUGH_STEPS
        return max(fewest, min(most, _ENOUGH_PASSES * self.source_images // _NOMINAL_BATCH))

    @property
    def _max_steps(self) -> int:
        passes = _MAX_PASSES if self.source_images else _SOURCE_FREE_PASSES
        return max(2 * _ENOUGH_STEPS[0], passes * self._images // _NOMINAL_BATCH)


def default_minutes(images: int) -> float:
    return max(_MIN_MINUTES, images * _MINUTES_PER_IMAGE)


def make_budget(
    store: Store,
    fixed: Values,
    overrides: Values,
    gentle: bool,
    minutes: float | None,
    ranks: int = 1,
    say: Callable[[str], None] = lambda text: None,
) -> Budget:
    """`fixed` names the shards and the target. Without `minutes`, the images set them."""
    plan = Plan(FOR_EVERY_RUN | {"data.validation": _VALIDATION}, overrides)
    config = plan.config(ADAPTED_RUN, fixed)
    if config.method_class.trains_on_target_labels:
        raise InputError(
            f"{config.method_class.name} needs the target's labels. Use `msda train` for it."
        )
    splits = make_splits(store, config.data, config.train.seed)
    source_images = sum(map(len, (*splits.labelled, *splits.validation)))
    images = source_images + len(splits.target)
    seconds = 60 * (minutes or default_minutes(images)) - _FIXED_SECONDS
    per_image = (1 - _FROZEN_TRIAL - _FIRST_TRIAL) * seconds * ranks / images
    networks = networks_for(store, splits, plan, fixed, gentle, per_image, say)

    validation = _VALIDATION
    if len(splits.sources) == 1:  # The trials are then scored on these images alone.
        validation = min(
            max(validation, _WANTED_HELD_OUT / source_images), _VALIDATION_OF_ONE_SOURCE
        )
    for network in networks:
        network.recipe["data.validation"] = round(validation, 2)
        config = Plan(network.recipe, overrides).config(ADAPTED_RUN, fixed)
        check_batches(config.data, ranks)
    has_length = overrides.keys() & {"train.steps", "train.epochs"}
    return Budget(
        seconds=seconds,
        networks=networks,
        classes=len(splits.classes),
        source_images=source_images,
        target_images=len(splits.target),
        ranks=ranks,
        given_steps=max(1, completed(config, splits)[1]) if has_length else None,
    )

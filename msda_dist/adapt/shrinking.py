"""`--max-ms` and `--max-mb`: distilling the chosen model into the best network that fits them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from msda_dist.adapt.candidates import DISTILLED, Candidate
from msda_dist.adapt.decision import FLIPS
from msda_dist.adapt.folder import SOURCE_ONLY_RUN
from msda_dist.adapt.machine import milliseconds_per_image
from msda_dist.adapt.measurement import Measurement
from msda_dist.adapt.replanning import budget_minutes
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.status import Finding
from msda_dist.adapt.verdict import Distilled, Estimate, Footprint, Verdict
from msda_dist.errors import InputError
from msda_dist.models.backbone import main_backbone
from msda_dist.models.catalogue import BUILT_IN_NETS
from msda_dist.models.network import Architecture, Network, inference_state
from msda_dist.serving.card import NEEDS_LABELS, READY
from msda_dist.settings import updated
from msda_dist.stages.distillation import RESNET_18, Distillation, DistillationOptions

_STUDENTS = (
    RESNET_18,
    "timm/mobilenetv3_large_100.ra_in1k@96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k@76b303ec28c466e9df37f4745dfb7aef20ab87ae",
)
_USUAL_SIZES, _SMALL_SIZES = (224, 160, 128), (96, 64)
_PASSES_IN_A_STEP = 2
"""A training step takes, for each of its images, this many times as long as one prediction."""
_ENOUGH_STEPS, _MIN_STEPS, _MAX_STEPS = 500, 100, 5000
_MB_BESIDE_THE_WEIGHTS = 1.5
"""Room for the graph, and for familiarity, which also has a prototype of each class."""
_LITTLE_LOST = 0.9
"""Without labels, a student is ready only if it gives this share of its teacher's answers."""


@dataclass
class Shrinking:
    setup: Setup
    measurement: Measurement
    say: Say
    distilled: Distilled | None = None
    """What `fitted` has done, if anything."""

    def fitted(self, teacher: Candidate) -> Candidate:
        """The student never sees the images that measure it."""
        if not (self.setup.stored.max_ms or self.setup.stored.max_mb):
            return teacher
        if _is_within_limits(self.setup, before := footprint(teacher.model.network)):
            return teacher
        target, data = self.measurement.target, teacher.run.data
        side = max(teacher.model.network.architecture_.height_width)
        options, after = choose_student(self.setup, side, len(target.classes))
        name = options.backbone.partition("@")[0]
        self.say(f"Distilling into {name} at {options.image_size} px, for {options.steps:,} steps.")
        held_out = sorted({*target.sample.measuring, *self.measurement.labels})
        is_shown = target.unseen & ~np.isin(target.copies, target.copies[held_out])
        shown = replace(data, target=data.splits.target.where(is_shown))
        model = Distillation(options).fit(teacher.model, shown, teacher.world)
        student = Candidate(DISTILLED, teacher.run, model)
        # What the teacher has learnt from labels, the student has learnt through it.
        if taught := sorted(teacher.out_of_fold):
            logits = student.fair_logits(np.array(taught))
            student = replace(student, out_of_fold=dict(zip(taught, logits, strict=True)))
        answers = {row: int(teacher.predictions[row]) for row in held_out if target.unseen[row]}
        agreement = replace(self.measurement, labels=answers).scores(student.predictions).accuracy
        self.distilled = Distilled(name, options.image_size, teacher.name, before, after, agreement)
        return student

    def with_student(self, verdict: Verdict) -> Verdict:
        """The verdict on the student, from that on its teacher or on the labels."""
        if not (distilled := self.distilled):
            return verdict
        agreement, estimate, findings = distilled.agreement, verdict.estimate, verdict.findings
        if estimate:  # Each answer that differs from the teacher's counts as wrong.
            lowered = estimate.accuracy * agreement.value, estimate.low * agreement.low
            estimate = Estimate(*lowered, estimate.high)
        if not (verdict.measured and verdict.measured.is_enough):
            status = READY if agreement.value >= _LITTLE_LOST else NEEDS_LABELS
            text = f"It gives {agreement.value:.0%} of the answers of the model that taught it."
            findings = [Finding(status, text), *(f for f in findings if f.status != READY)]
        return replace(
            verdict,
            candidate=DISTILLED,
            chosen_because=[*verdict.chosen_because, distilled.in_words()],
            findings=findings,
            estimate=estimate,
            sites={name: replace(site, estimate=None) for name, site in verdict.sites.items()},
            distilled=distilled,
            is_pinned=False,
        )


def with_limits(setup: Setup, max_ms: float | None, max_mb: float | None, classes: int) -> Setup:
    """Limits that no student can meet are refused here, before any training."""
    limits = {name: limit for name, limit in (("max_ms", max_ms), ("max_mb", max_mb)) if limit}
    setup = setup.changed(**limits)
    config, budget = setup.config(SOURCE_ONLY_RUN), setup.stored.budget
    names = [
        config.model.backbone,
        *(network.name for network in (budget.networks if budget else ())),
    ]
    if limits and BUILT_IN_NETS.keys().isdisjoint(names):  # Those are smaller than any student.
        choose_student(setup, min(_SMALL_SIZES), classes)
    return setup


def footprint(network: Any) -> Footprint:
    prototypes = 4 * network.architecture_.classes * main_backbone(network).width
    megabytes = (prototypes + sum(each.nbytes for each in inference_state(network).values())) / 1e6
    return Footprint(milliseconds_per_image(network), megabytes + _MB_BESIDE_THE_WEIGHTS)


def choose_student(setup: Setup, side: int, classes: int) -> tuple[DistillationOptions, Footprint]:
    """The best student that fits the limits, and for which `--minutes` pays for enough steps.

    `side` is that of the teacher's input.
    """
    config, decision = setup.config(SOURCE_ONLY_RUN), setup.stored.decision
    given = {k.rpartition(".")[2] for k in setup.stored.overrides if "stages.distillation." in k}
    usual, seconds = config.stages.distillation, 60 * budget_minutes(setup)
    flip = bool(decision and decision.rehearsal.augmentation.get(FLIPS))
    tried, fitting = [], []
    for backbone, size in _students(usual, given, side):
        architecture = Architecture(backbone=backbone, classes=classes, height_width=(size, size))
        tried.append(found := footprint(Network(architecture).eval()))
        if _is_within_limits(setup, found):
            steps = int(1000 * seconds / (_PASSES_IN_A_STEP * usual.batch * found.ms))
            values = {"backbone": backbone, "image_size": size, "flip": flip}
            values["steps"] = min(max(steps, _MIN_STEPS), _MAX_STEPS)
            options = updated(usual, {k: v for k, v in values.items() if k not in given})
            fitting.append((options, found))
            if steps >= _ENOUGH_STEPS:
                break
    if not fitting:
        raise InputError(
            f"No student fits --max-ms and --max-mb. The fastest takes "
            f"{min(each.ms for each in tried):.1f} ms, and the smallest has "
            f"{min(each.mb for each in tried):.1f} MB. Raise the limit, or name a smaller network, "
            "as in stages.distillation.backbone=small_cnn."
        )
    return fitting[-1]


def _students(usual: DistillationOptions, given: set[str], side: int) -> Iterator[tuple[str, int]]:
    """The best first. A smaller network is preferred to a very small input."""
    names = [usual.backbone] if "backbone" in given else _STUDENTS
    if "image_size" in given or side < min(_SMALL_SIZES):
        yield from product(names, [usual.image_size if "image_size" in given else side])
        return
    for sizes in _USUAL_SIZES, _SMALL_SIZES:
        yield from product(names, [size for size in sizes if size <= side])


def _is_within_limits(setup: Setup, found: Footprint) -> bool:
    stored = setup.stored
    return found.ms <= (stored.max_ms or np.inf) and found.mb <= (stored.max_mb or np.inf)

"""One training step, whatever the strategy: the schedules, the phases, and a watch on the loss."""

import torch
from torch import Tensor
from torch.profiler import record_function

from msda_dist import devices
from msda_dist.data.batch import Batch
from msda_dist.data.loading.assembly import HostBatch, assemble
from msda_dist.data.loading.batch_loader import BatchLoader
from msda_dist.engine.hardware import Numerics
from msda_dist.engine.inference import Inference, predicting
from msda_dist.engine.objective import Objective
from msda_dist.engine.optimiser import learning_rate
from msda_dist.engine.settings import OptimSettings
from msda_dist.engine.strategy import StepMetrics, Strategy
from msda_dist.errors import Failure
from msda_dist.methods.base import Method
from msda_dist.randomness import key

ADVICE_ON_DIVERGENCE = (
    "Earlier checkpoints are untouched. Start a new run with a lower optim.lr or with "
    "optim.clip=1; in fp16, try engine.precision=bf16 or fp32."
)


class Learner:
    def __init__(
        self,
        strategy: Strategy,
        loader: BatchLoader,
        settings: OptimSettings,
        steps: int,
        numerics: Numerics,
        inference: Inference,
    ) -> None:
        self.strategy, self.loader, self.steps, self.inference = strategy, loader, steps, inference
        self.objective: Objective = strategy.objective
        self.method = self.objective.method
        self.splits, self.images_per_step = loader.splits, loader.images_per_step
        self.is_compiled = numerics.parts_backend is not None
        world = inference.world
        self._settings, self._dtype, self._world = settings, numerics.dtype, world
        # A CPU groups images by operation, which has no static shapes to compile.
        on_cpu = world.device.type == "cpu"
        self._assemble = assemble if on_cpu else numerics.compiled_part(assemble)
        self._first_bad: dict[tuple[str, ...], Tensor] = {}
        """For each set of loss terms, the first step at which each was not finite, or infinity."""

    def whole_method(self) -> Method:
        """The method with all its weights on this rank. Every rank must ask for it."""
        return self.strategy.whole_method()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds, on rank 0. Every rank must ask for it."""
        return self.strategy.state()

    def rate(self, step: int) -> float:
        return learning_rate(self._settings, step, self.steps)

    def update(self, step: int, loaded: HostBatch, measure: bool = False) -> StepMetrics:
        """The update that follows `step` finished ones. Only a survey waits for the device."""
        # A survey comes before the first update whose progress has reached its point.
        if any((step - 1) / self.steps < at <= step / self.steps for at in self.method.surveys):
            self.survey()
        return self.learn(step, self.batch(step, loaded), measure)

    def batch(self, step: int, loaded: HostBatch) -> Batch:
        device = self._world.device
        progress = torch.full((), step / self.steps, dtype=self._dtype, device=device)
        with record_function("augment"):
            on_device, loader = self.loader.on_device(loaded, device), self.loader
            return self._assemble(on_device, type(loader.inputs), loader.needs.mixing, progress)

    def learn(self, step: int, batch: Batch, measure: bool = False) -> StepMetrics:
        self._reseed(step)
        for group in self.strategy.optimiser.param_groups:
            group["lr"] = self.rate(step) * group["scale"]
        whole = StepMetrics({}, {}, {})
        for phase in self.objective.phases_at(step / self.steps):
            for merged, part in zip(
                whole, self.strategy.update(batch, phase, measure), strict=True
            ):
                merged.update(part)
        self.objective.average_running_statistics()
        self.strategy.finish_step(batch, step / self.steps)
        self._watch(step + 1, whole.losses)
        if self.loader.device_cache is not None:
            self.loader.device_cache.grow()
        return whole

    def restore(self, state: dict[str, Tensor], step: int, loaded: HostBatch) -> None:
        """Continue from `state`.

        DDP and DeepSpeed lay out their buffers during their first update, and the layout decides
        the order of sums. So that a resume is exact, one update is made first and thrown away.
        """
        self.learn(step, self.batch(step, loaded))
        self._first_bad.clear()
        self.strategy.load(state)

    def check_finite(self) -> None:
        """Raise on every rank if any rank's loss has been infinite or NaN."""
        of_this_rank = [
            pair
            for terms, steps in self._first_bad.items()
            for pair in zip(terms, steps.tolist(), strict=True)
        ]
        pairs = [pair for each in self._world.all_gather(of_this_rank) for pair in each]
        first = min((step for _, step in pairs), default=torch.inf)
        if first < torch.inf:
            terms = dict.fromkeys(term for term, step in pairs if step == first)
            raise Failure(
                f"The loss was not finite at step {first:.0f}, in: {', '.join(terms)}. "
                + ADVICE_ON_DIVERGENCE
            )

    def survey(self) -> None:
        """Show the method what it makes of the whole target."""
        whole = self.whole_method()
        with predicting(whole, self._world, full_precision=False):
            rows = self.inference.without_labels().over(self.splits.target, whole.survey)
            found = {n: torch.from_numpy(each).to(self._world.device) for n, each in rows.items()}
            self.method.remember(found.pop("ids"), found)

    def _watch(self, step: int, losses: dict[str, Tensor]) -> None:
        finite = torch.stack(list(losses.values())).isfinite()
        if (first := self._first_bad.get(terms := tuple(losses))) is None:
            first = torch.full_like(finite, torch.inf, dtype=torch.float64)
        self._first_bad[terms] = torch.where(finite, first, first.clamp(max=step))

    def _reseed(self, step: int) -> None:
        """Others' stochastic layers use torch's generator. Ours draw from the batch's keys."""
        devices.seed(self._world.device, key(self.loader.seed, step, self._world.rank))

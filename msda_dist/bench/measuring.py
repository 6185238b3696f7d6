"""The benchmark: set the contenders up, race them, and turn seconds into figures."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from msda_dist.bench import contenders
from msda_dist.bench.plain import PLAIN, PlainLoop
from msda_dist.bench.timing import Contender, Stopwatch, spread
from msda_dist.bench.verdict import verdict
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.engine.hardware import (
    Numerics,
    cores_per_rank,
    tune_for_fixed_shapes,
)
from msda_dist.engine.learner import Learner
from msda_dist.engine.world import World, init_distributed, rank_count
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import Prepared, check_batches, prepare
from msda_dist.job.result import describe_machine, peak_memory_of_ranks
from msda_dist.job.training import explaining_memory
from msda_dist.runs.settings import RunSettings
from msda_dist.settings import updated

FORMAT_VERSION = 1

_STAGES = (
    "plain_loop",
    "loader",
    "loader_decoding_elsewhere",
    "augmentation",
    "step",
    "step_with_sync_norm",
    "independent_jobs",
    "end_to_end",
)

Say = Callable[[str], None]


@dataclass(frozen=True)
class Effort:
    rounds: int = 5
    turn_seconds: float = 2
    techniques: bool = True
    compiling: bool = True
    scaling: bool = True


def benchmark(config: Config, effort: Effort, started: float, say: Say) -> dict[str, Any] | None:
    """The figures, on rank 0. `started` is when the process began, by `time.perf_counter`."""
    check_batches(config.data, rank_count())
    with explaining_memory(config), init_distributed(config.engine) as world, ExitStack() as exits:
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="msda-bench-")))
        bench = _Bench(config, effort, world, scratch, say if world.rank == 0 else lambda _: None)
        figures = bench.measure(started, exits)
        return figures | {"verdict": verdict(figures)} if world.rank == 0 else None


class _Bench:
    def __init__(
        self, config: Config, effort: Effort, world: World, scratch: Path, say: Say
    ) -> None:
        self._effort, self._world, self._scratch, self._say = effort, world, scratch, say
        self._watch, self._run_settings = Stopwatch(world, effort.turn_seconds), config.run
        ours = {
            "run.dir": str(scratch / "run"),
            "run.snapshots": 0,
            "run.evaluate_every": None,
            # Turns are too short to meet checkpoints fairly, so each round times one instead.
            "run.checkpoint_every": None,
            "run.checkpoint_minutes": None,
            "tracking.uri": f"sqlite:///{scratch}/mlflow.db",
        }
        self._config = replaced(config, ours)

    def measure(self, started: float, exits: ExitStack) -> dict[str, Any]:
        # Ours comes first, so that its start-up and its memory are its own.
        world, prepared = self._world, self._prepared()
        for note in prepared.notes:
            self._say(note)
        training = contenders.Training(prepared, world, exits)
        self._watch.seconds(training.step)
        to_first_step = time.perf_counter() - started
        self._watch.seconds(training.step, 2)
        peaks = peak_memory_of_ranks(world)

        plain = PlainLoop(self._prepared(), world, self._scratch)
        exits.callback(plain.close)
        plain_workers = self._best_workers(plain)
        step_flops = self._step_flops()
        product, product_flops = contenders.matrix_product(prepared.numerics, world.device)
        field = {
            "plain_loop": Contender(plain.step, 2 * plain_workers),
            **self._loaders(prepared, exits),
            "augmentation": contenders.augmentation(training.learner, world),
            "step": contenders.step_alone(training.learner),
            "end_to_end": Contender(training.step, 2 * prepared.loader.workers, training.waiting),
            "checkpoint": Contender(training.save, once=True),
            "matrix_product": product,
        }
        if world.size > 1 and self._effort.scaling:
            field |= contenders.other_steps(prepared.config, world)
        rungs = self._ladder(prepared)
        for name, numerics in rungs.items():
            if numerics != prepared.numerics or prepared.deepspeed_config:
                field[name] = contenders.step_alone(self._learner(numerics), numerics.channels_last)
        tune_for_fixed_shapes(world.device, prepared.numerics)
        seconds, waiting = self._watch.race(field, self._effort.rounds, self._say)

        shares = _checkpoint_shares(seconds, self._run_settings)
        seconds["end_to_end"] = _divided(seconds["end_to_end"], [1 - each for each in shares])
        images = prepared.loader.images_per_step
        step_rates = _rates(step_flops, seconds["step"])
        product_rates = _rates(product_flops, seconds["matrix_product"])
        return {
            "format_version": FORMAT_VERSION,
            "setup": self._setup(prepared, prepared.loader.workers, plain_workers),
            "images_per_second": {
                name: spread(_rates(images, seconds[name])) for name in _STAGES if name in seconds
            },
            "flops_per_second": {
                "step": spread(step_rates),
                "matrix_product": spread(product_rates),
            },
            "ratios": {
                "end_to_end_to_plain_loop": _ratio(seconds, "end_to_end", "plain_loop"),
                "end_to_end_to_step": _ratio(seconds, "end_to_end", "step"),
                "step_to_matrix_product": spread(_divided(step_rates, product_rates)),
                **{
                    f"{name}_to_independent_jobs": _ratio(seconds, name, "independent_jobs")
                    for name in ("step", "step_with_sync_norm")
                    if {name, "independent_jobs"} <= seconds.keys()
                },
            },
            "techniques": _techniques(rungs, seconds, images),
            "data_wait_share": spread(waiting["end_to_end"]),
            "checkpoint": {"seconds": spread(seconds["checkpoint"]), "share": spread(shares)},
            "peak_memory_gb": peaks,
            "seconds_to_first_step": to_first_step,
        }

    def _prepared(self) -> Prepared:
        """A fresh model, with the numerics that the recipe's own length chooses."""
        prepared = self._world.together(lambda: prepare(self._config, self._world))
        return replace(prepared, steps=contenders.ENDLESS)

    def _learner(self, numerics: Numerics) -> Learner:
        """A learner with a fresh model, and without DeepSpeed."""
        prepared = replace(self._prepared(), numerics=numerics, deepspeed_config=None)
        return build_learner(prepared, self._world)

    def _step_flops(self) -> int:
        """They are counted on our step with direct convolutions, and without a frozen backbone."""
        eager = contenders.step_alone(self._learner(replace(PLAIN, channels_last=True)))
        with FlopCounterMode(display=False) as counter:
            eager.step()
        return counter.get_total_flops()

    def _best_workers(self, plain: PlainLoop) -> int:
        most = min(self._world.all_gather(cores_per_rank()))
        tried = sorted({0, 1, most} if most <= 4 else {most // 4, most // 2, most})
        seconds, count = {}, 0
        for workers in reversed(tried):
            self._say(f"Trying the plain loop with {workers} workers a loader")
            plain.use_workers(workers)
            contender = Contender(plain.step, 2 * workers)
            plain.step()
            count = count or max(2, self._watch.warm_up(contender))
            seconds[workers], _ = self._watch.turn(contender, count)
        plain.use_workers(best := min(seconds, key=seconds.__getitem__))
        return best

    def _loaders(self, prepared: Prepared, exits: ExitStack) -> dict[str, Contender]:
        loaders = {"loader": prepared.loader}
        if self._world.device.type == "cuda":
            data = prepared.config.data
            other = updated(data, {"decode": "host" if data.decode != "host" else "device"})
            loaders["loader_decoding_elsewhere"] = replace(prepared.loader, data=other)
        return {n: contenders.loading_alone(f, self._world, exits) for n, f in loaders.items()}

    def _ladder(self, prepared: Prepared) -> dict[str, Numerics]:
        if not self._effort.techniques:
            return {}
        return contenders.ladder(prepared, self._world.device, self._effort.compiling)

    def _setup(self, prepared: Prepared, workers: int, plain_workers: int) -> dict[str, Any]:
        config, numerics = prepared.config, prepared.numerics
        learned = [p for p in prepared.method.parameters() if p.requires_grad]
        return {
            "method": config.method.name,
            "backbone": config.model.backbone,
            "image_size": config.data.height_width,
            "images_per_step": prepared.loader.images_per_step,
            "gradient_bytes": sum(getattr(p, "ds_numel", p.numel()) * p.itemsize for p in learned),
            "ranks": self._world.size,
            "norm": config.model.norm,
            "strategy": config.engine.strategy,
            "precision": numerics.precision,
            "compiled": numerics.compile_backend is not None,
            "cuda_graphs": numerics.cuda_graphs,
            "decode": config.data.decode,
            "workers": workers,
            "plain_loop_workers": plain_workers,
            "rounds": self._effort.rounds,
            "on_gpu": self._world.device.type == "cuda",
            "torch": str(torch.__version__),
            **describe_machine(self._world),
        }


def _checkpoint_shares(seconds: dict[str, list[float]], settings: RunSettings) -> list[float]:
    """The share of a run that goes on saving, at the recipe's own interval."""
    shares = []
    for step, save in zip(seconds["end_to_end"], seconds["checkpoint"], strict=True):
        by_steps = step * (settings.checkpoint_every or torch.inf)
        shares.append(
            save / (save + min(by_steps, 60 * (settings.checkpoint_minutes or torch.inf)))
        )
    return shares


def _techniques(
    rungs: dict[str, Numerics], seconds: dict[str, list[float]], images: int
) -> dict[str, Any]:
    """The rung that is the recipe's own has been timed as `step`."""
    timed = [seconds.get(name, seconds["step"]) for name in rungs]
    return {
        name: {"images_per_second": spread(_rates(images, now)), "gain": spread(_divided(was, now))}
        for name, was, now in zip(rungs, [*timed[:1], *timed], timed, strict=False)
    }


def _ratio(seconds: dict[str, list[float]], one: str, other: str) -> dict[str, float]:
    """The ratio of two speeds, taken round by round."""
    return spread(_divided(seconds[other], seconds[one]))


def _rates(amount: float, seconds: list[float]) -> list[float]:
    return [amount / each for each in seconds]


def _divided(tops: list[float], bottoms: list[float]) -> list[float]:
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]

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

from msda_dist import devices
from msda_dist.bench import contenders
from msda_dist.bench.contenders import PLAIN
from msda_dist.bench.peers import PeerLoop, peer_config
from msda_dist.bench.text import RATIOS, SPEEDS, verdict
from msda_dist.bench.timing import Contender, TurnTimer, spread
from msda_dist.config.resolving import replaced
from msda_dist.config.schema import Config
from msda_dist.devices import tune_for_fixed_shapes
from msda_dist.engine.hardware import Numerics, cores_per_rank
from msda_dist.engine.learner import Learner
from msda_dist.engine.world import World, init_distributed, rank_count
from msda_dist.job.building import build_learner
from msda_dist.job.preparation import Prepared, check_batches, prepare
from msda_dist.job.result import describe_machine, peak_memory_of_ranks
from msda_dist.job.training import explaining_memory
from msda_dist.runs.settings import RunSettings
from msda_dist.settings import Values

FORMAT_VERSION = 2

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
        self._watch, self._run_settings = TurnTimer(world, effort.turn_seconds), config.run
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
        self._uncached = replaced(self._config, {"data.cache": "off"})

    def measure(self, started: float, exits: ExitStack) -> dict[str, Any]:
        # Our training is built first, so that the start-up time and peak memory are its alone.
        world, prepared = self._world, contenders.with_short_epochs(self._prepared(self._config))
        for note in prepared.notes:
            self._say(note)
        training = contenders.Training(prepared, world, exits)
        self._watch.seconds(training.step)
        to_first_step = time.perf_counter() - started
        self._watch.seconds(training.step, 2)
        cache = contenders.fill_cache(prepared.loader, world)
        peaks = peak_memory_of_ranks(world)

        peers = {name: self._peer(name, exits) for name in ("plain_loop", "careful_loop")}
        step_flops = self._step_flops()
        product, product_flops = contenders.matrix_product(prepared.numerics, world.device)
        timed = {
            **peers,
            **self._loaders(prepared, cache, exits),
            "augmentation": contenders.augmentation(training.learner, world),
            "step": contenders.step_alone(training.learner),
            "end_to_end": training.contender(),
            **self._other_trainings(cache, exits),
            "checkpoint": Contender(training.save, once=True),
            "matrix_product": product,
        }
        if world.size > 1 and self._effort.scaling:
            timed |= contenders.other_steps(replaced(prepared.config, {"data.cache": "off"}), world)
        techniques, effort = {}, self._effort
        if effort.techniques:
            techniques = contenders.cumulative_numerics(prepared, world.device, effort.compiling)
        for name, numerics in techniques.items():
            if numerics != prepared.numerics or prepared.deepspeed_config:
                timed[name] = contenders.step_alone(self._learner(numerics), numerics.channels_last)
        tune_for_fixed_shapes(world.device, prepared.numerics.precision)
        seconds, waiting = self._watch.race(timed, self._effort.rounds, self._say)

        shares = _checkpoint_shares(seconds, self._run_settings)
        for name in seconds:
            if name.startswith("end_to_end"):
                seconds[name] = _divided(seconds[name], [1 - share for share in shares])
        images = prepared.loader.images_per_step
        step_rates = _rates(step_flops, seconds["step"])
        product_rates = _rates(product_flops, seconds["matrix_product"])
        ratios = {
            f"{one}_to_{other}": spread(_divided(seconds[other], seconds[one]))
            for one, other in RATIOS
            if one in seconds and other in seconds
        }
        ratios["step_to_matrix_product"] = spread(_divided(step_rates, product_rates))
        return {
            "format_version": FORMAT_VERSION,
            "setup": self._setup(prepared, peers) | {"cache": cache},
            "images_per_second": {
                name: spread(_rates(images, seconds[name])) for name in SPEEDS if name in seconds
            },
            "flops_per_second": {
                "step": spread(step_rates),
                "matrix_product": spread(product_rates),
            },
            "ratios": ratios,
            "techniques": _techniques(techniques, seconds, images),
            "data_wait_share": spread(waiting["end_to_end"]),
            "checkpoint": {"seconds": spread(seconds["checkpoint"]), "share": spread(shares)},
            "peak_memory_gb": peaks,
            "seconds_to_first_step": to_first_step,
        }

    def _prepared(self, config: Config) -> Prepared:
        """A fresh model, with the numerics that the recipe's own length chooses."""
        prepared = self._world.together(lambda: prepare(config, self._world))
        return replace(prepared, steps=contenders.ENDLESS)

    def _learner(self, numerics: Numerics) -> Learner:
        """A learner with a fresh model, and without DeepSpeed."""
        prepared = replace(self._prepared(self._uncached), numerics=numerics, deepspeed_config=None)
        return build_learner(prepared, self._world)

    def _step_flops(self) -> int:
        """Count the FLOPs of our step with direct convolutions, and without a frozen backbone."""
        eager = contenders.step_alone(self._learner(replace(PLAIN, channels_last=True)))
        with FlopCounterMode(display=False) as counter:
            eager.step()
        return counter.get_total_flops()

    def _peer(self, name: str, exits: ExitStack) -> Contender:
        """A peer, with the number of workers at which it is fastest."""
        prepared = self._prepared(peer_config(self._uncached))
        peer = PeerLoop(prepared, self._world, self._scratch, careful=name == "careful_loop")
        exits.callback(peer.close)
        cores = min(self._world.all_gather(cores_per_rank()))
        tried = sorted({0, 1, cores} if cores <= 4 else {cores // 4, cores // 2, cores})
        seconds, count = {}, 0
        for workers in reversed(tried):
            self._say(f"Trying the {name.replace('_', ' ')} with {workers} workers a loader")
            peer.use_workers(workers)
            contender = Contender(peer.step, workers)
            count = count or max(2, self._watch.warm_up(contender))
            seconds[workers], _ = self._watch.turn(contender, count)
        best = min(seconds, key=seconds.__getitem__)
        peer.use_workers(best)
        return Contender(peer.step, best)

    def _loaders(
        self, prepared: Prepared, cache: str | None, exits: ExitStack
    ) -> dict[str, Contender]:
        """These loaders decode on the host, as the device's decoder must be timed in a step."""
        on_host = replaced(self._uncached, {"data.decode": "host"})
        loaders = {"loader": self._prepared(on_host).loader}
        if cache:
            loaders["loader_from_cache"] = prepared.loader
        return {n: contenders.loading_alone(f, self._world, exits) for n, f in loaders.items()}

    def _other_trainings(self, cache: str | None, exits: ExitStack) -> dict[str, Contender]:
        """The whole job again without a cache, for each place where it can decode."""
        changes: dict[str, Values] = {"end_to_end_without_cache": {}} if cache else {}
        decodes_on_host = self._config.data.decode == "host"
        if devices.is_gpu(self._world.device) or not decodes_on_host:
            elsewhere = "device" if decodes_on_host else "host"
            changes["end_to_end_decoding_elsewhere"] = {"data.decode": elsewhere}
        trainings = {}
        for name, change in changes.items():
            config = replaced(self._uncached, {**change, "run.dir": str(self._scratch / name)})
            trainings[name] = contenders.Training(self._prepared(config), self._world, exits)
        return {name: training.contender() for name, training in trainings.items()}

    def _setup(self, prepared: Prepared, peers: dict[str, Contender]) -> dict[str, Any]:
        config, numerics = prepared.config, prepared.numerics
        on_gpu = devices.is_gpu(self._world.device)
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
            "compiled_augmentation": numerics.parts_backend is not None and on_gpu,
            "cuda_graphs": numerics.cuda_graphs,
            "decode": config.data.decode,
            "workers": prepared.loader.workers,
            **{f"{name}_workers": peer.workers for name, peer in peers.items()},
            "rounds": self._effort.rounds,
            "on_gpu": on_gpu,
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
    techniques: dict[str, Numerics], seconds: dict[str, list[float]], images: int
) -> dict[str, Any]:
    """Each technique's gain over the one before. The recipe's numerics were timed as `step`."""
    durations = [seconds.get(name, seconds["step"]) for name in techniques]
    return {
        name: {"images_per_second": spread(_rates(images, now)), "gain": spread(_divided(was, now))}
        for name, was, now in zip(techniques, [*durations[:1], *durations], durations, strict=False)
    }


def _rates(amount: float, seconds: list[float]) -> list[float]:
    return [amount / duration for duration in seconds]


def _divided(tops: list[float], bottoms: list[float]) -> list[float]:
    """Ratios are taken round by round, so that a machine's drift cancels."""
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]

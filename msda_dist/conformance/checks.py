"""The checks of the conformance suite."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from msda_dist.config.plugins import canonical, find_method
from msda_dist.config.resolving import config_from
from msda_dist.conformance.shards import build_sets
from msda_dist.conformance.updates import RECIPE, Values, final_state, learner_for, on_two_ranks
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.engine.optimiser import parameter_groups
from msda_dist.errors import Paused
from msda_dist.job import training
from msda_dist.job.result import summary
from msda_dist.reports.run import write_run_report
from msda_dist.runs.folder import WEIGHTS
from msda_dist.runs.reader import RunReader
from msda_dist.serving.exporting import export
from msda_dist.serving.model import Model
from msda_dist.serving.predictor import model_outputs

Settings = Callable[..., Values]
UsualRun = Callable[[str], training.Run]

_BRIEF = {
    "data.source_batch": 8,
    "data.target_batch": 6,
    "data.validation": 0.1,
    "train.steps": 12,
    "optim.lr": 0.003,
    "engine.device": "cpu",
    "engine.precision": "fp32",
    "run.log_every": 1,
    "run.snapshots": 1,
    "tracking.enabled": False,
}
_LEARNING = {
    "data.source_batch": 24,
    "data.target_batch": 16,
    "train.steps": 160,
    "optim.lr": 0.03,
    "optim.clip": 2,  # A source with one row in a batch gives a noisy gradient.
    "run.log_every": 3,
}
_EXACT = {
    "engine.precision": "fp64",
    "model.norm": "sync",
    "data.source_batch": 20,
    "train.steps": 8,
}
"""BatchNorm over two or three images of one source would blow rounding up past the tolerance."""
_GHOST = _EXACT | {
    "model.norm": "ghost",
    "model.ghost_groups": 4,
    "data.source_batch": 64,
    "data.target_batch": 16,
}
_IN_ONE_JOB = [_EXACT, _GHOST]
_MAX_COLLECTIVES = {"cmss": 4, "cmsda": 4, "cmsda_plus": 4}
"""The limit for one phase, beside DDP's buckets. Any other method may make 8."""
_FP32 = {"train.steps": 6, "data.source_batch": 32, "data.target_batch": 16}
"""DeepSpeed has no fp64, and with fewer rows or more steps rounding can grow past any tolerance."""


def suite(
    *methods: str,
    settings: Mapping[str, Any] | None = None,
    part: Literal["quick", "costly", "all"] = "all",
) -> type:
    """A class of tests for these `method.name`s. Give it a name that starts with `Test`.

    `settings` are config keys for all its runs. The `costly` part has a longer run, DeepSpeed,
    compilation, a report and ONNX.
    """
    names = {find_method(method).name: canonical(method) for method in methods}

    parts = {"quick": [_Checks], "costly": [_CostlyChecks], "all": [_Checks, _CostlyChecks]}[part]

    class Suite(*parts):  # type: ignore[misc]
        @pytest.fixture(params=names.values(), ids=list(names))
        def name(self, request: pytest.FixtureRequest) -> str:
            return request.param

        @pytest.fixture(scope="class")
        @classmethod
        def brief(cls, tmp_path_factory: pytest.TempPathFactory) -> Settings:
            folder = _shared_sets(tmp_path_factory.getbasetemp())
            return lambda name, shards="few", more={}: (
                _BRIEF
                | {"method.name": name, "data.root": str(folder / shards)}
                | more
                | dict(settings or {})
            )

        @pytest.fixture(scope="class")
        @classmethod
        def usual(cls, brief: Settings, tmp_path_factory: pytest.TempPathFactory) -> UsualRun:
            """A method's brief run, trained once for all the checks that read it."""
            return cache(lambda name: _train(brief(name), tmp_path_factory.mktemp("usual")))

        @pytest.fixture(scope="class")
        @classmethod
        def on_ranks(
            cls, brief: Settings, tmp_path_factory: pytest.TempPathFactory
        ) -> Callable[[str, Values], Any]:
            """One job runs every method, because starting it takes longer than they do."""
            states: dict[str, Any] = {}

            def state(name: str, more: Values) -> Any:
                if f"{name} {more}" not in states:
                    runs = {
                        f"{method} {variant}": brief(method, "few", variant)
                        for variant in (_IN_ONE_JOB if more in _IN_ONE_JOB else [more])
                        for method in names.values()
                    }
                    states.update(on_two_ranks(runs, tmp_path_factory.mktemp("ranks")))
                return states[f"{name} {more}"]

            return state

    return Suite


class _Checks:
    def test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
        self, brief: Settings, name: str, tmp_path: Path
    ) -> None:
        """Chance is 0.1. The bars are low, because a method may rightly favour the small source."""
        settings = brief(name, "uneven", _LEARNING | {"data.sampling": "pooled"})
        target = _check_learning(settings, tmp_path, 0.45)["target"]
        # A constant or random guess stays below this on these 449 images.
        assert target["accuracy"] > 0.15, "It learns the sources, but is of no use on the target"

    def test_two_ranks_make_one_processs_updates(
        self, brief: Settings, on_ranks: Any, name: str
    ) -> None:
        alone = final_state(brief(name, "few", _EXACT))
        assert_close(on_ranks(name, _EXACT)["state"], alone, rtol=1e-7, atol=1e-9)

    def test_under_ghost_groups_micro_batches_make_two_ranks_updates(
        self, brief: Settings, on_ranks: Any, name: str
    ) -> None:
        alone = final_state(brief(name, "few", _GHOST | {"engine.micro_batches": 4}))
        assert_close(on_ranks(name, _GHOST)["state"], alone, rtol=1e-7, atol=1e-9)

    def test_under_ghost_groups_it_makes_few_collectives(self, on_ranks: Any, name: str) -> None:
        assert 0 < max(on_ranks(name, _GHOST)["collectives"]) <= _MAX_COLLECTIVES.get(name, 8)

    def test_a_resume_is_exact(
        self, brief: Settings, usual: UsualRun, name: str, tmp_path: Path
    ) -> None:
        for step in (5, 7, 10):
            with suppress(Paused):
                _train(brief(name), tmp_path / "broken", step)
        resumed = _train(brief(name), tmp_path / "broken")
        assert resumed.result["resumed_from_step"] == 10
        assert _same_weights(usual(name), resumed)

    def test_only_an_oracle_is_changed_by_target_labels(
        self, brief: Settings, usual: UsualRun, name: str, tmp_path: Path
    ) -> None:
        is_oracle = find_method(name).trains_on_target_labels
        assert usual(name).result["oracle"] == is_oracle
        for shards in ["relabelled"] if is_oracle else ["relabelled", "unlabelled"]:
            other = _train(brief(name, shards), tmp_path / shards)
            assert _same_weights(usual(name), other) != is_oracle

    def test_its_stored_model_predicts_as_the_run_did_whatever_the_batch(
        self, brief: Settings, usual: UsualRun, name: str
    ) -> None:
        run = usual(name)
        _check_predictions(Model(run.folder, "cpu"), run, brief(name))

    @pytest.mark.parametrize("precision", ["bf16", "fp16"])
    def test_in_mixed_precision_its_losses_are_fp32_and_close(
        self, brief: Settings, name: str, precision: str
    ) -> None:
        mixed, full = (
            _every_phase(learner_for(brief(name, "few", {"engine.precision": tried})))
            for tried in (precision, "fp32")
        )
        assert_close(mixed, full, rtol=0.1, atol=0.03)
        assert mixed != full

    def test_it_neither_reads_a_value_nor_makes_a_tensor_on_the_host(
        self, brief: Settings, name: str
    ) -> None:
        learner = learner_for(brief(name))
        batch = tree_map(lambda tensor: tensor.to("meta"), learner.batch(0, learner.loader.load(0)))
        objective = learner.objective.to("meta")
        for phase in range(len(objective.phases)):
            objective(batch, phase)[0].backward()
        unused = [n for n, p in objective.named_parameters() if p.requires_grad and p.grad is None]
        assert not unused, "DDP needs a gradient for every trained parameter"


class _CostlyChecks:
    def test_it_learns_on_the_demo(self, brief: Settings, name: str, tmp_path: Path) -> None:
        _check_learning(brief(name, "demo", _LEARNING | {"train.steps": 240}), tmp_path, 0.8)

    @pytest.mark.parametrize("stage", [2, 3])
    def test_deepspeed_agrees_with_ddp_or_says_why_it_cannot(
        self, brief: Settings, on_ranks: Any, name: str, stage: int
    ) -> None:
        if not find_spec("deepspeed"):
            pytest.skip("needs the deepspeed extra")
        zero = on_ranks(name, _FP32 | {"engine.strategy": "deepspeed", "engine.zero_stage": stage})
        method = learner_for(brief(name)).method
        if any(phase.groups for phase in method.phases()):
            assert "Set engine.strategy=ddp" in zero["refusal"]
        elif method.double_backward and stage == 3:
            assert "Set engine.zero_stage=2" in zero["refusal"]
        elif method.source and "refusal" in zero:  # A user's method may copy its weights.
            assert "ZeRO" in zero["refusal"]
        else:
            assert_close(zero["state"], on_ranks(name, _FP32)["state"], rtol=1e-4, atol=1e-4)

    def test_each_phase_compiles_to_one_graph_once_and_computes_the_same(
        self, brief: Settings, name: str
    ) -> None:
        torch._dynamo.reset()
        counters.clear()
        compiling = {"engine.compile": True, "engine.compile_backend": "aot_eager"}
        compiled = final_state(brief(name, "few", _EXACT | compiling))
        phases = learner_for(brief(name)).objective.phases
        assert counters["stats"]["unique_graphs"] == len({phase.loss for phase in phases})
        assert not counters["graph_break"]
        assert_close(compiled, final_state(brief(name, "few", _EXACT)))

    def test_its_run_has_a_report(self, usual: UsualRun, name: str) -> None:
        run = usual(name)
        assert summary(run.result) in write_run_report(RunReader(run.folder)).read_text()

    def test_its_export_predicts_as_the_run_did(
        self, brief: Settings, usual: UsualRun, name: str, tmp_path: Path
    ) -> None:
        pytest.importorskip("onnxruntime")
        run = usual(name)
        assert export(run.folder, tmp_path / "export") < 1e-4
        _check_predictions(Model(tmp_path / "export", "cpu"), run, brief(name))


@cache
def _shared_sets(scratch: Path) -> Path:
    """All the suites of one pytest process read the same shards."""
    folder = scratch / "msda_conformance"
    build_sets(folder)
    return folder


def _train(settings: Values, folder: Path, pause_at: int | None = None) -> training.Run:
    return training.run(config_from(RECIPE, settings | {"run.dir": str(folder)}), pause_at)


def _check_learning(settings: Values, folder: Path, min_accuracy: float) -> Values:
    """Some methods keep the target's BatchNorm statistics, so either side's accuracy counts."""
    result = _train(settings, folder).result
    assert max(result[side]["accuracy"] for side in ("validation", "target")) > min_accuracy
    for group in parameter_groups(learner_for(settings).method):
        assert RunReader(folder).series(f"grad_norm/{group}")[1].max() > 0, group
    return result


def _check_predictions(model: Model, run: training.Run, settings: Values) -> None:
    (last,), loader = RunReader(run.folder).snapshots(1), learner_for(settings).loader
    reader = ShardReader(loader.store, loader.data.height_width, loader.data.fit)
    pixels, _ = reader.read(list(loader.splits.test))
    images = Pixels.for_model(pixels.float()).split(1)
    one_by_one = np.concatenate([model_outputs(model, image)["probabilities"] for image in images])
    np.testing.assert_allclose(one_by_one, last.target("probabilities"), atol=1e-5)


def _every_phase(learner: Any) -> dict[str, torch.Tensor]:
    objective, batch = learner.objective, learner.batch(8, learner.loader.load(8))
    found: dict[str, torch.Tensor] = {}
    for phase in range(len(objective.phases)):
        loss, terms, _ = objective(batch, phase)
        loss.backward()
        found |= terms
    assert all(p.grad.isfinite().all() for p in objective.parameters() if p.grad is not None)
    return found


def _same_weights(one: training.Run, other: training.Run) -> bool:
    first, second = (load_file(run.folder / WEIGHTS) for run in (one, other))
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)

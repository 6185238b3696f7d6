"""The checks of the conformance suite."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch._dynamo.utils import counters
from torch.utils._pytree import tree_map

from msda_dist.config.plugins import canonical, find_method
from msda_dist.config.resolving import config_from
from msda_dist.conformance.comparing import Record, assert_same, rule
from msda_dist.conformance.shards import build_sets
from msda_dist.conformance.updates import RECIPE, Values, in_one_process, learner_for, on_two_ranks
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.engine.method_state import MethodState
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
    @rule("A method learns, even if sources lack classes and batches lack a source.")
    def test_it_learns_though_sources_lack_classes_and_batches_lack_a_source(
        self, brief: Settings, name: str, tmp_path: Path
    ) -> None:
        """Chance is 0.1. The bars are low, because a method may rightly favour the small source."""
        settings = brief(name, "uneven", _LEARNING | {"data.sampling": "pooled"})
        target = _check_learning(settings, tmp_path, 0.45)["target"]
        # A constant or random guess stays below this on these 449 images.
        assert target["accuracy"] > 0.15, "It learns the sources, but is of no use on the target"

    @rule(
        "Two ranks make one process's updates. A loss is a mean over the rank's rows, or uses "
        "gather, global_sum or global_mean, and so does whatever changes a buffer."
    )
    def test_two_ranks_make_one_processs_updates(
        self, brief: Settings, on_ranks: Any, name: str
    ) -> None:
        alone = in_one_process(brief(name, "few", _EXACT))
        assert_same(_of_job(on_ranks(name, _EXACT), "on two ranks"), alone, rtol=1e-7, atol=1e-9)

    @rule(
        "Micro-batches and ranks do not change an update under ghost groups. Give a backbone, "
        "or a head with BatchNorm, one view at a time, and gather what spans the batch."
    )
    def test_under_ghost_groups_micro_batches_make_two_ranks_updates(
        self, brief: Settings, on_ranks: Any, name: str
    ) -> None:
        settings = brief(name, "few", _GHOST | {"engine.micro_batches": 4})
        alone = in_one_process(settings, "in four micro-batches")
        assert_same(_of_job(on_ranks(name, _GHOST), "on two ranks"), alone, rtol=1e-7, atol=1e-9)

    @rule("A phase makes few collectives. Stack what can travel together.")
    def test_under_ghost_groups_it_makes_few_collectives(self, on_ranks: Any, name: str) -> None:
        job = on_ranks(name, _GHOST)
        assert "refusal" not in job, job["refusal"]
        count, limit = max(job["collectives"]), _MAX_COLLECTIVES.get(name, 8)
        assert 0 < count <= limit, f"One makes {count}, and the limit is {limit}."

    @rule(
        "A resume is exact. Keep state in buffers, a Teacher or a Queue, and draw random "
        "numbers with keyed_uniform."
    )
    def test_a_resume_is_exact(
        self, brief: Settings, usual: UsualRun, name: str, tmp_path: Path
    ) -> None:
        for step in (5, 7, 10):
            with suppress(Paused):
                _train(brief(name), tmp_path / "broken", step)
        resumed = _train(brief(name), tmp_path / "broken")
        assert resumed.result["resumed_from_step"] == 10
        assert_same(
            _of_run(resumed, "resumed at steps 5, 7 and 10"), _of_run(usual(name), "unbroken")
        )

    @rule("Target labels change nothing, unless trains_on_target_labels is set.")
    def test_only_an_oracle_is_changed_by_target_labels(
        self, brief: Settings, usual: UsualRun, name: str, tmp_path: Path
    ) -> None:
        is_oracle = find_method(name).trains_on_target_labels
        assert usual(name).result["oracle"] == is_oracle
        for shards in ["relabelled"] if is_oracle else ["relabelled", "unlabelled"]:
            other = _of_run(
                _train(brief(name, shards), tmp_path / shards), f"with the target {shards}"
            )
            with pytest.raises(AssertionError) if is_oracle else nullcontext():
                assert_same(other, _of_run(usual(name), "with its true labels"))

    @rule(
        "The stored model predicts as the run did. No row depends on another, and "
        "inference_parts names every module that predicts."
    )
    def test_its_stored_model_predicts_as_the_run_did_whatever_the_batch(
        self, brief: Settings, usual: UsualRun, name: str
    ) -> None:
        run = usual(name)
        _check_predictions(Model(run.folder, "cpu"), run, brief(name))

    @pytest.mark.parametrize("precision", ["bf16", "fp16"])
    @rule("In bf16 and fp16, losses are fp32 and close to fp32's, and gradients are finite.")
    def test_in_mixed_precision_its_losses_are_fp32_and_close(
        self, brief: Settings, name: str, precision: str
    ) -> None:
        mixed, full = (
            _every_phase(learner_for(brief(name, "few", {"engine.precision": tried})))
            for tried in (precision, "fp32")
        )
        assert_same(Record(f"in {precision}", mixed), Record("in fp32", full), rtol=0.1, atol=0.03)
        assert mixed != full, f"No loss shows that the backbone ran in {precision}."

    @rule(
        "A step never waits for the host, and gives every trained weight a gradient. Do not "
        "call .item() or branch on a value, and make tensors on the batch's device."
    )
    def test_it_neither_reads_a_value_nor_makes_a_tensor_on_the_host(
        self, brief: Settings, name: str
    ) -> None:
        learner = learner_for(brief(name))
        batch = tree_map(lambda tensor: tensor.to("meta"), learner.batch(0, learner.loader.load(0)))
        objective = learner.objective.to("meta")
        for phase in range(len(objective.phases)):
            objective(batch, phase)[0].backward()
        unused = [n for n, p in objective.named_parameters() if p.requires_grad and p.grad is None]
        assert not unused, f"{unused[0]} has no gradient. Use it, or freeze it."
        MethodState(objective.method).advance(batch, 0)


class _CostlyChecks:
    @rule("A method learns on the demo.")
    def test_it_learns_on_the_demo(self, brief: Settings, name: str, tmp_path: Path) -> None:
        settings = brief(name, "demo", _LEARNING | {"train.steps": 240})
        if getattr(learner_for(settings).method, "passes", None) == "per_domain":
            # Its running statistics mix every domain's, and no pass was normalised by such a mix.
            settings |= {"train.final_statistics": "target"}
        _check_learning(settings, tmp_path, 0.8)

    @pytest.mark.parametrize("stage", [2, 3])
    @rule("ZeRO makes DDP's updates, or the run says why it cannot.")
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
        elif method.source and "refusal" in zero:  # A user's loss may handle its weights.
            assert "ZeRO" in zero["refusal"]
        else:
            ddp = _of_job(on_ranks(name, _FP32), "under DDP")
            assert_same(_of_job(zero, f"at stage {stage}"), ddp, rtol=1e-4, atol=1e-4)

    @rule(
        "Each phase compiles to one graph that computes the same. Do not branch on a value or "
        "keep state in Python, and read a buffer that the loss also changes with value_of."
    )
    def test_each_phase_compiles_to_one_graph_once_and_computes_the_same(
        self, brief: Settings, name: str
    ) -> None:
        torch._dynamo.reset()
        counters.clear()
        compiling: Values = {"engine.compile": True, "engine.compile_backend": "aot_eager"}
        compiling["engine.compile_scope"] = "step"  # A transformer would be compiled by blocks.
        compiled = in_one_process(brief(name, "few", _EXACT | compiling), "compiled")
        phases = learner_for(brief(name)).objective.phases
        graphs, losses = counters["stats"]["unique_graphs"], len({phase.loss for phase in phases})
        assert graphs == losses, f"{losses} loss function(s) made {graphs} graph(s)."
        assert not counters["graph_break"]
        eager = in_one_process(brief(name, "few", _EXACT), "uncompiled")
        assert_same(compiled, eager, rtol=1e-7, atol=1e-7)

    @rule("A run has a report.")
    def test_its_run_has_a_report(self, usual: UsualRun, name: str) -> None:
        run = usual(name)
        assert summary(run.result) in write_run_report(RunReader(run.folder)).read_text()

    @rule("The ONNX export predicts as the run did.")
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
    best = max(result[side]["accuracy"] for side in ("validation", "target"))
    assert best > min_accuracy, f"Its accuracy is {best:.2f}, and must be above {min_accuracy}."
    for group in parameter_groups(learner_for(settings).method):
        assert RunReader(folder).series(f"grad_norm/{group}")[1].max() > 0, (
            f"{group} has no gradient."
        )
    return result


def _check_predictions(model: Model, run: training.Run, settings: Values) -> None:
    (last,), loader = RunReader(run.folder).snapshots(1), learner_for(settings).loader
    reader = ShardReader(loader.store, loader.data.height_width, loader.data.fit)
    pixels, _ = reader.read(list(loader.splits.test))
    images = Pixels.for_model(pixels.float()).split(1)
    one_by_one = np.concatenate([model_outputs(model, image)["probabilities"] for image in images])
    stored, logged = (
        {"probabilities": torch.tensor(each).double()}
        for each in (one_by_one, last.target("probabilities"))
    )
    assert_same(Record("one by one", stored), Record("in the run", logged), rtol=1e-7, atol=1e-5)


def _every_phase(learner: Any) -> dict[str, torch.Tensor]:
    objective, batch = learner.objective, learner.batch(8, learner.loader.load(8))
    found: dict[str, torch.Tensor] = {}
    for phase in range(len(objective.phases)):
        loss, terms, _ = objective(batch, phase)
        loss.backward()
        found |= {f"loss/{name}": term for name, term in terms.items()}
    for name, weight in objective.method.named_parameters():
        assert weight.grad is None or weight.grad.isfinite().all(), (
            f"{name}'s gradient is not finite."
        )
    return found


def _of_job(outcome: Values, how: str) -> Record:
    assert "refusal" not in outcome, outcome["refusal"]
    return Record(how, outcome["state"], outcome["history"])


def _of_run(run: training.Run, how: str) -> Record:
    history = {
        f"{name} at step {line['step']}": torch.tensor(value, dtype=torch.float64)
        for line in RunReader(run.folder).lines
        for name, value in line.items()
        if name.startswith(("loss/", "grad_norm/")) and value is not None
    }
    return Record(how, load_file(run.folder / WEIGHTS), history)

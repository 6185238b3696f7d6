"""The real DeepSpeed, on two CPU ranks, against DDP."""

import json
import re
import sys
import tomllib
from datetime import timedelta
from itertools import product
from pathlib import Path

import pytest
import torch
from torch.profiler import profile

from msda_dist.cli import main
from msda_dist.engine.settings import EngineSettings
from msda_dist.engine.world import init_distributed
from msda_dist.engine.zero_config import deepspeed_config
from tests.engine.scenarios import on_ranks
from tests.jobs import ROOT, advance, finish, free_port, learner_for, result_of, tiny

STAGES = range(4)
VARIANTS = {
    "cmsda": ["method.threshold=0.35"],
    "cmss": ["method.name=cmss", "method.discriminator_width=33", "optim.rates.manager=10"],
    "adamw": ["optim.name=adamw", "optim.lr=1e-4", "optim.clip=0.5", "model.trainable_blocks=2"],
}


def zero(stage):
    return ["engine.strategy=deepspeed", f"engine.zero_stage={stage}"]


ON_EVERY_COMMIT = [*(("cmsda", stage) for stage in STAGES), ("cmss", 2), ("adamw", 3)]
THE_REST = [pair for pair in product(VARIANTS, STAGES) if pair not in ON_EVERY_COMMIT]


def scenarios_of(shards, pairs):
    scenarios = {}
    for variant, stage in pairs:
        ddp = tiny(shards, *VARIANTS[variant])
        ours = [*ddp, *zero(stage)]
        scenarios[variant] = {"words": ddp}
        scenarios[f"{variant} {stage}"] = {"words": ours}
        scenarios[f"{variant} {stage} resumed"] = {"words": ours, "resume": ours}
        scenarios[f"{variant} {stage} from ddp"] = {"words": ddp, "resume": ours}
        scenarios[f"{variant} {stage} to ddp"] = {"words": ours, "resume": ddp}
    return scenarios


@pytest.fixture(scope="module")
def other_outcomes(shards, tmp_path_factory):
    return on_ranks(2, scenarios_of(shards, THE_REST), tmp_path_factory.mktemp("zero"))


@pytest.fixture(scope="module")
def outcomes(shards, tmp_path_factory):
    folder, scenarios = tmp_path_factory.mktemp("zero"), scenarios_of(shards, ON_EVERY_COMMIT)
    cmsda = scenarios["cmsda"]["words"]
    scenarios["bf16"] = {"words": [*cmsda, "engine.precision=bf16"]}
    for stage in STAGES:
        scenarios[f"bf16 {stage}"] = {"words": [*cmsda, "engine.precision=bf16", *zero(stage)]}
    (file := folder / "own.json").write_text('{"zero_optimization": {"reduce_bucket_size": 999}}')
    extras = {
        "compiled": [*zero(2), "engine.compile=true", "engine.compile_backend=aot_eager"],
        "own file": [*zero(2), f"engine.deepspeed_config={file}"],
        "recomputed": [*zero(3), "engine.activation_checkpointing=true"],
    }
    scenarios |= {name: {"words": [*cmsda, *words]} for name, words in extras.items()}
    ghost = [*cmsda, "model.norm=ghost", "model.ghost_groups=4"]
    ghost += ["data.source_batch=32", "data.target_batch=24", "optim.lr=0.002"]
    scenarios["ghost"] = {"words": ghost}
    for stage in (2, 3):
        scenarios[f"pieces {stage}"] = {"words": [*ghost, *zero(stage), "engine.micro_batches=2"]}
    return on_ranks(2, scenarios, folder)


def assert_close(one, other, tolerance=2e-5):
    for part in ("state", "norms"):
        torch.testing.assert_close(one[part], other[part], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("variant", "stage"),
    [*ON_EVERY_COMMIT, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in THE_REST)],
)
class TestEveryStage:
    @pytest.fixture
    def found(self, request, variant, stage):
        is_quick = (variant, stage) in ON_EVERY_COMMIT
        return request.getfixturevalue("outcomes" if is_quick else "other_outcomes")

    def test_it_makes_ddps_update(self, found, variant, stage):
        ours = found[f"{variant} {stage}"]
        assert ours["engine"] == {"strategy": "deepspeed", "zero_stage": stage}
        assert ours["scores"] == found[variant]["scores"]
        assert_close(ours, found[variant])

    def test_it_resumes_bit_for_bit(self, found, variant, stage):
        assert_close(found[f"{variant} {stage} resumed"], found[f"{variant} {stage}"], 0)

    @pytest.mark.parametrize("move", ["from ddp", "to ddp"])
    def test_a_run_moves_between_it_and_ddp(self, found, variant, stage, move):
        assert_close(found[f"{variant} {stage} {move}"], found[variant])


@pytest.mark.parametrize("stage", STAGES)
def test_mixed_precision_makes_ddps_update(outcomes, stage):
    assert_close(outcomes[f"bf16 {stage}"], outcomes["bf16"], 1e-2)


@pytest.mark.parametrize("stage", [2, 3])
def test_ghost_groups_in_micro_batches_make_ddps_update(outcomes, stage):
    assert_close(outcomes[f"pieces {stage}"], outcomes["ghost"])


@pytest.mark.parametrize("extra", ["compiled", "own file", "recomputed"])
def test_options_leave_the_update_alone(outcomes, extra):
    assert (outcomes[extra]["graphs"], outcomes[extra]["breaks"]) == (extra == "compiled", 0)
    assert_close(outcomes[extra], outcomes["cmsda"])


@pytest.mark.parametrize("stage", STAGES)
def test_it_neither_stalls_a_step_nor_outwaits_our_time_out(shards, monkeypatch, stage):
    linear = torch.nn.functional.linear  # Stage 3 replaces it for good, so it is put back.
    monkeypatch.setattr(torch.nn.functional, "linear", linear)
    with init_distributed(EngineSettings(device="cpu", strategy="deepspeed", timeout=77)) as world:
        learner = learner_for(tiny(shards, *zero(stage)), world)
        engine, waits, reductions = learner.strategy._engine, [], []
        monkeypatch.setattr(engine.tput_timer, "_synchronize", lambda: waits.append(1))
        advance(learner, range(2))
        for step, measure in (2, False), (3, True):
            with profile() as trace:
                learner.update(step, learner.loader.load(step), measure)
            reductions.append(sum(event.name.startswith("gloo:") for event in trace.events()))
        backend = engine.seq_data_parallel_group._get_backend(world.device)
        assert backend.options._timeout == timedelta(seconds=77)
    assert not waits
    assert reductions[1] - reductions[0] == (stage > 0)


def test_the_oldest_deepspeed_allowed_is_the_one_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (pin,) = re.findall(r"^deepspeed==(.*)", (ROOT / "constraints.txt").read_text(), re.M)
    assert project["optional-dependencies"]["deepspeed"] == [f"deepspeed>={pin}"]


@pytest.mark.slow
def test_the_deepspeed_launcher_starts_a_run(shards):
    launcher = [str(Path(sys.executable).with_name("deepspeed")), "--num_accelerators=2"]
    address = ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    command = [*launcher, *address, "--module", "msda_dist.train", *tiny(shards, *zero(1))]
    finish(command, env={"DS_ACCELERATOR": "cpu"})
    assert [result_of()["engine"][key] for key in ("strategy", "zero_stage", "ranks")] == [
        "deepspeed",
        1,
        2,
    ]


def test_a_users_file_is_merged_and_auto_leaves_the_choice_to_us():
    theirs = {"gradient_clipping": "auto", "zero_optimization": {"stage": 2, "overlap_comm": True}}
    Path("own.json").write_text(json.dumps(theirs), encoding="utf-8-sig")
    merged = deepspeed_config(EngineSettings(deepspeed_config="own.json"), 12, 2, None)
    assert merged["zero_optimization"]["overlap_comm"] is True
    assert (merged["gradient_clipping"], merged["train_micro_batch_size_per_gpu"]) == (0, 6)


@pytest.mark.parametrize(
    ("text", "word", "expected"),
    [
        (
            '{"zero_optimization": {"stage": 3}}',
            "engine.zero_stage=1",
            "stage to 3, and this run has 1",
        ),
        ('{"gradient_clipping": 1.0}', "optim.clip=2", "to 1.0, and this run has 2.0"),
        ('{"bf16": {"enabled": true}}', "optim.clip=2", "to true, and this run has false"),
        ('{"optimizer": {"type": "Adam"}}', "optim.clip=2", "set optim.name"),
        ('{"a": 1,}', "optim.clip=2", "not valid JSON"),
        ("{}", "engine.precision=fp16", "Use bf16 or fp32"),
        ("{}", "engine.compile=true", "cannot be compiled"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(shards, capsys, text, word, expected):
    Path("own.json").write_text(text)
    assert main(["train", *tiny(shards, *zero(3), "engine.deepspeed_config=own.json", word)]) == 2
    assert expected in capsys.readouterr().err

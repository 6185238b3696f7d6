import copy
import math
from types import SimpleNamespace

import pytest
import torch

from msda_dist.engine.checkpointer import Checkpointer
from msda_dist.engine.optimiser import learning_rate
from msda_dist.engine.settings import OptimSettings
from msda_dist.methods.base import Phase
from msda_dist.methods.dann import Dann
from msda_dist.runs.settings import RunSettings
from tests.jobs import ALONE, advance, learner_for, tiny


def test_the_rate_warms_up_and_then_follows_a_cosine():
    rates = [learning_rate(OptimSettings(lr=2, warmup=0.2), step, 20) for step in range(20)]
    cosine = [1 + math.cos(math.pi * step / 16) for step in range(16)]
    assert rates == pytest.approx([0.5, 1, 1.5, 2, *cosine])


def test_the_inverse_schedule_is_danns():
    settings = OptimSettings(lr=0.01, warmup=0, schedule="inverse")
    rates = [learning_rate(settings, step, 100) for step in (0, 10, 80)]
    assert rates == pytest.approx([0.01, 0.01 / 8**0.25, 0.01 / 27**0.5])


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_updates_equal_a_plain_loop_with_group_rates_and_clipping(shards, name):
    words = f"optim.name={name}", "optim.clip=0.5", "optim.warmup=0", "optim.rates.heads=3"
    learner = learner_for(tiny(shards, "method.name=cmss", "engine.precision=fp64", *words))
    plain, loader = copy.deepcopy(learner.method), learner.loader
    rates = {"backbone": 0.02, "classifier": 0.06, "discriminator": 0.02, "manager": 0.02}
    groups = [{"params": getattr(plain, n).parameters(), "lr": rate} for n, rate in rates.items()]
    if name == "sgd":
        optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=5e-4)
    else:
        optimiser = torch.optim.AdamW(groups, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 6)
    for step, report in enumerate(advance(learner, range(3))):
        batch = learner.batch(step, loader.load(step))
        optimiser.zero_grad()
        sum(plain.loss(batch).losses.values()).backward()
        before = torch.cat([p.grad.flatten() for p in plain.backbone.parameters()]).norm()
        torch.testing.assert_close(report.gradient_norms["backbone"], before)
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5) > 0.5
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(learner.method.state_dict(), plain.state_dict())


def test_a_phase_leaves_other_groups_and_their_state_alone(shards, monkeypatch):
    phases = ("discriminator",), ("backbone", "heads")
    monkeypatch.setattr(Dann, "phases", lambda self: [Phase(self.loss, each) for each in phases])
    learner = learner_for(tiny(shards, "method.name=dann", "optim.name=adamw", "model.norm=frozen"))
    advance(learner, [0])
    before = learner.strategy.state()
    learner.strategy.update(learner.batch(1, learner.loader.load(1)), 0, False)
    for name, tensor in learner.strategy.state().items():
        assert torch.equal(tensor, before[name]) == ("discriminator" not in name), name


def test_fp16_skips_an_overflowing_step_and_its_scale_survives_a_resume(shards):
    words = tiny(shards, "engine.precision=fp16", "model.norm=frozen")
    learner, resumed = learner_for(words), learner_for(words)
    start = learner.strategy.state() | {"scaler/scale": torch.tensor(2.0**40)}
    learner.strategy.load(start)
    advance(learner, [0])
    after = learner.strategy.state()
    assert [name for name in start if not torch.equal(start[name], after[name])] == ["scaler/scale"]
    resumed.restore(after, 1, resumed.loader.load(1))
    assert resumed.strategy.state()["scaler/scale"] == 2.0**39


def test_fp16_measures_and_clips_gradients_without_their_scale(shards):
    (scaled,), (plain,) = (
        advance(learner_for(tiny(shards, f"engine.precision={each}", "model.norm=frozen")), [0])
        for each in ("fp16", "fp32")
    )
    torch.testing.assert_close(scaled[2], plain[2], rtol=0.05, atol=0)


@pytest.mark.parametrize(
    "more",
    [
        [],
        ["engine.compile=true", "engine.compile_backend=aot_eager"],
        ["model.backbone=test_resnet", "model.pretrained=false", "data.image_size=48"],
    ],
)
def test_activation_checkpointing_saves_less_and_changes_nothing(shards, more):
    torch._dynamo.reset()
    states, saved = [], []
    for on in (False, True):
        words = "engine.precision=fp64", f"engine.activation_checkpointing={on}"
        learner, sizes = learner_for(tiny(shards, *words, *more)), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, sizes=sizes: sizes.append(tensor.numel()) or tensor,
            lambda tensor: tensor,
        ):
            advance(learner, range(2))
        states.append(learner.strategy.state())
        saved.append(sum(sizes))
    torch.testing.assert_close(*states)
    assert saved[1] < 0.7 * saved[0]


def test_a_checkpoint_is_due_by_steps_or_by_minutes():
    time = SimpleNamespace(now=0)
    settings = RunSettings(checkpoint_every=5, checkpoint_minutes=2)
    checkpointer = Checkpointer(None, None, settings, None, ALONE, 7, None, lambda: time.now)
    assert [checkpointer.is_due(step) for step in (9, 10)] == [False, True]
    time.now = 120
    assert checkpointer.is_due(7)
    checkpointer.save(7)
    assert not checkpointer.is_due(8)

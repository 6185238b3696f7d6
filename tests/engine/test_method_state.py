"""A teacher, a queue and `after_step`, against a plain loop that has none of them."""

import copy
from collections import deque
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from msda_dist import api
from msda_dist.engine.strategy import section
from msda_dist.errors import InputError
from msda_dist.extending import Queue
from msda_dist.models.teacher import student_names
from tests import formulas
from tests.engine.scenarios import STEPS, on_ranks
from tests.jobs import ROOT, advance, learner_for, result_of, tiny, train

EXAMPLE = ROOT / "examples/mean_teacher.py"
PARTS, DECAY, SIZE, RATE = ("backbone", "classifier", "projection"), 0.6, 40, 0.002
COMPILED = "engine.compile=true", "engine.compile_backend=aot_eager"
FP64 = "engine.precision=fp64"
QUEUED_CMSDA = "method.name=cmsda", f"method.contrastive_queue={SIZE}", "method.threshold=0.35"


def words(shards, *more):
    """The queue is empty at the first step, part full at the next two, and then overflows."""
    options = f"method.name={EXAMPLE}", f"method.decay={DECAY}", f"method.queue_size={SIZE}"
    method = () if "method.name=cmsda" in more else (*options, "method.threshold=0.35")
    return tiny(
        shards,
        *method,
        *("data.source_batch=16", "data.target_batch=16", "model.norm=ghost"),
        *("model.ghost_groups=4", f"optim.lr={RATE}", "optim.warmup=0", "optim.schedule=constant"),
        *more,
    )


def zero(stage):
    return "engine.strategy=deepspeed", f"engine.zero_stage={stage}"


def plain_loop(learner, steps):
    """The example's state after each step. Only the networks and the batches are the learner's."""
    student = torch.nn.ModuleDict({n: copy.deepcopy(getattr(learner.method, n)) for n in PARTS})
    teacher, queue, states = copy.deepcopy(student), deque(maxlen=SIZE), []
    optimiser = torch.optim.SGD(student.parameters(), RATE, 0.9, weight_decay=5e-4, nesterov=True)
    for step in range(steps):
        batch = learner.batch(step, learner.loader.load(step))
        source, target, labels = batch.source.views, batch.target.views, batch.source.labels
        h_s, h_t = (student.backbone(side["strong"].images) for side in (source, target))
        with torch.no_grad():
            keys = F.normalize(teacher.projection(teacher.backbone(source["weak"].images)))
            guesses = teacher.classifier(teacher.backbone(target["weak"].images))
        z, shares = F.normalize(student.projection(h_s)), [1] * len(labels)
        loss = F.cross_entropy(student.classifier(h_s), labels)
        loss += 0.1 * formulas.interpolated_contrastive(z, labels, labels, shares, 0.1, queue)
        loss += formulas.consistency(student.classifier(h_t), guesses, 0.35)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

        queue.extend(zip(keys, labels, strict=True))
        lengths = student.classifier.weight.data.square().sum(1, keepdim=True).sqrt()
        student.classifier.weight.data *= lengths.mean() / lengths
        for old, new in zip(teacher.parameters(), student.parameters(), strict=True):
            old.data = DECAY * old.data + (1 - DECAY) * new.data
        empty = [(0 * keys[0], 0 * labels[0])] * (SIZE - len(queue))
        state = student.state_dict() | teacher.state_dict(prefix="teacher.")
        columns = map(torch.stack, zip(*empty, *queue, strict=True))
        state |= zip(("queue.z", "queue.labels"), columns, strict=True)
        states.append(copy.deepcopy(state) | {"queue.filled": torch.arange(SIZE) >= len(empty)})
    return states


@pytest.fixture(scope="module")
def plain(shards):
    """The plain loop's states, in each precision."""
    return {
        precision: plain_loop(learner_for(words(shards, f"engine.precision={precision}")), 5)
        for precision in ("fp32", "fp64")
    }


def assert_is_plain(state, plain, steps):
    found = section(state, "model/")
    precision, tolerance = ("fp64", 1e-9) if found["queue.z"].itemsize == 8 else ("fp32", 3e-5)
    assert_close(found, plain[precision][steps - 1], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "more",
    [
        [],
        ["engine.micro_batches=4"],
        ["engine.activation_checkpointing=true"],
        pytest.param([*COMPILED, "engine.compile_scope=blocks"], marks=pytest.mark.slow),
        pytest.param([*COMPILED, "engine.micro_batches=2"], marks=pytest.mark.slow),
        pytest.param(["engine.compile=true"], marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_one_process_makes_the_plain_loops_steps(shards, plain, more):
    torch._dynamo.reset()
    advance(learner := learner_for(words(shards, FP64, *more)), range(5))
    assert_is_plain(learner.strategy.state(), plain, 5)


WAYS = {
    "ddp": [FP64],
    "ddp, compiled": [FP64, *COMPILED],
    **{f"zero {stage}": zero(stage) for stage in range(4)},
    "zero 2, compiled": [*zero(2), *COMPILED],
    "zero 3, micro-batches": [*zero(3), "engine.micro_batches=2"],
    "zero 3, recomputed": [*zero(3), "engine.activation_checkpointing=true"],
}
QUICK = {"ddp", "zero 2", "zero 3", "cmsda", "hooked", "hooked zero 3", "resumed zero 3"}


def each_of(*names):
    marked = [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in names]
    return pytest.mark.parametrize("name", marked)


@pytest.fixture(scope="module")
def two(shards, tmp_path_factory):
    """An outcome on two ranks, by its name. One job makes the quick ones, and another the rest."""
    # Stage 3 would keep these small weights whole, where it shares out a real network's.
    file = tmp_path_factory.mktemp("config") / "deepspeed.json"
    file.write_text('{"zero_optimization": {"stage3_param_persistence_threshold": 100}}')
    hooked = f"method.name={ROOT}/tests/engine/teachers.py:Hooked", "model.norm=frozen"
    scenarios = {
        "cmsda": {"words": words(shards, *QUEUED_CMSDA, FP64)},
        "hooked": {"words": tiny(shards, *hooked)},
    }
    for way, more in WAYS.items():
        ours = words(shards, *more, *([f"engine.deepspeed_config={file}"] if "3" in way else []))
        scenarios[way] = {"words": ours}
        if "," not in way:
            scenarios[f"resumed {way}"] = {"words": ours, "resume": ours}
        if "," not in way and "zero" in way:
            scenarios[f"hooked {way}"] = {"words": tiny(shards, *hooked, *more)}

    @cache
    def job(is_quick):
        chosen = {name: each for name, each in scenarios.items() if (name in QUICK) == is_quick}
        return on_ranks(2, chosen, tmp_path_factory.mktemp("state"))

    return lambda name: job(name in QUICK)[name]


@each_of(*WAYS)
def test_two_ranks_make_them_too_and_one_rank_goes_on(shards, plain, two, name):
    state = two(name)["state"]
    assert_is_plain(state, plain, STEPS)
    assert (two(name)["graphs"], two(name)["breaks"]) == (int("compiled" in name), 0)
    learner = learner_for(words(shards, *[word for word in WAYS[name] if word == FP64]))
    learner.restore(state, STEPS, learner.loader.load(STEPS))
    assert_close(learner.strategy.state(), state, rtol=0, atol=0)
    advance(learner, range(STEPS, 5))
    assert_is_plain(learner.strategy.state(), plain, 5)


@each_of("resumed ddp", *(f"resumed zero {stage}" for stage in range(4)))
def test_a_resume_on_as_many_ranks_has_the_same_bits(two, name):
    assert_close(two(name)["state"], two(name.removeprefix("resumed "))["state"], rtol=0, atol=0)


@each_of(*(f"hooked zero {stage}" for stage in range(4)))
def test_a_hook_may_run_modules_and_replace_weights_under_zero(two, name):
    assert_close(two(name)["state"], two("hooked")["state"], rtol=2e-5, atol=2e-5)


def test_cmsda_contrasts_with_the_rows_of_earlier_steps_on_any_number_of_ranks(shards, two):
    learner, queue = learner_for(words(shards, *QUEUED_CMSDA, FP64)), deque(maxlen=SIZE)
    for step in range(4):
        method, source = (
            copy.deepcopy(learner.method),
            learner.batch(step, learner.loader.load(step)).source,
        )
        z = method.projection(method.backbone(*source.views["strong"])).detach()
        mixed = source.labels, source.partner_labels, source.shares
        (report,) = advance(learner, [step])
        expected = 0.1 * formulas.interpolated_contrastive(z, *mixed, 0.1, queue)
        assert_close(report.losses["contrastive"], expected)
        queue.extend(zip(z, source.labels, strict=True))
        if step + 1 == STEPS:
            assert_close(two("cmsda")["state"], learner.strategy.state(), rtol=1e-9, atol=1e-9)


def test_a_step_that_fp16_skips_changes_no_state(shards):
    learner = learner_for(words(shards, "engine.precision=fp16", "model.norm=frozen"))

    def changed_at(scale, step):
        learner.strategy.load(learner.strategy.state() | {"scaler/scale": torch.tensor(scale)})
        learner.method.classifier.weight.data[0] *= 2  # The hook would undo this.
        before = section(learner.strategy.state(), "model/")
        advance(learner, [step])
        after = section(learner.strategy.state(), "model/")
        return {name.partition(".")[0] for name in before if not after[name].equal(before[name])}

    assert changed_at(1.0, 0) == {*PARTS, "teacher", "queue"}
    assert changed_at(2.0**40, 1) == set()
    assert changed_at(1.0, 2) == {*PARTS, "teacher", "queue"}
    assert learner.method.queue.filled.sum() == 2 * 16


def test_the_hook_runs_once_after_all_of_a_steps_phases(shards, monkeypatch):
    seen = []

    def after_step(self, batch):
        weights = torch.cat([weight.flatten() for weight in self.parameters()])
        seen.append((round(6 * float(batch.progress)), weights))

    monkeypatch.setattr(
        type(learner_for(tiny(shards, "method.name=mcd")).method), "after_step", after_step
    )
    advance(learner := learner_for(tiny(shards, "method.name=mcd")), range(2))
    assert [step for step, _ in seen] == [0, 1] and not seen[1][1].requires_grad
    assert seen[1][1].equal(torch.cat([weight.flatten() for weight in learner.method.parameters()]))


def test_a_teacher_starts_from_a_stored_model_and_stays_out_of_its_own(shards):
    train(words(shards))
    assert not api.load_model("run").description.needs_method
    method = learner_for(words(shards, "model.pretrained=run", "train.seed=1")).method
    stored, state = dict(api.load_model("run").network.named_parameters()), method.state_dict()
    assert_close({name: state[f"teacher.{name}"] for name in stored}, stored, rtol=0, atol=0)
    assert student_names(method)["teacher.classifier.bias"] == "classifier.bias"


def test_the_guide_shows_the_example_whole():
    assert EXAMPLE.read_text() in (ROOT / "docs/writing-a-method.md").read_text()


def test_a_teacher_may_be_the_model(shards):
    ending = """
    inference_parts = ("backbone", "classifier", "teacher")

    def predict(self, images):
        features = self.teacher.backbone(images)
        return self.teacher.classifier(features), features
"""
    Path("mine.py").write_text(EXAMPLE.read_text() + ending)
    train(words(shards, "method.name=mine.py"))
    assert api.evaluate("run")["accuracy"] == result_of()["target"]["accuracy"]
    assert api.load_model("run").description.needs_method


def test_a_decay_may_follow_the_progress(shards):
    Path("mine.py").write_text(EXAMPLE.read_text().replace("=options.decay", "=lambda p: 3 * p"))
    learner = learner_for(words(shards, "method.name=mine.py"))
    mean, weight = learner.method.teacher.classifier.bias, learner.method.classifier.bias
    for step, decay in enumerate([0, 0.5, 1]):
        before = mean.clone()
        advance(learner, [step])
        assert_close(mean, decay * before + (1 - decay) * weight, rtol=0, atol=1e-8)
    with pytest.raises(InputError, match=r"from 0 to 1, and is 1\.5"):
        advance(learner, [3])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"projection", decay', '"projektion", decay', "Did you mean 'projection'"),
        ("self.queue = ", "self.projection = nn.Linear(128, 9); self.queue = ", "no counterpart"),
        ("z=torch.zeros(64)", "z=64", "an example row"),
        ("z=teacher_z, labels=labels", "z=teacher_z", r"have the shapes .*'labels': \(\)"),
    ],
)
def test_a_slip_gets_a_message(shards, old, new, expected):
    Path("mine.py").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=expected):
        advance(learner_for(words(shards, "method.name=mine.py")), [0])


@given(st.integers(1, 6), st.lists(st.lists(st.integers(-(2**50), 2**50), max_size=8), max_size=5))
def test_a_queue_is_a_deque_and_what_was_read_stays(size, pushes):
    queue, expected = Queue(size, ids=torch.tensor(0)), deque(maxlen=size)
    for rows in pushes:
        ids, filled = queue.read()
        queue.push(ids=torch.tensor(rows, dtype=torch.long))
        assert ids[filled].tolist() == list(expected)
        expected.extend(rows)

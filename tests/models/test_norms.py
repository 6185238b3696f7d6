"""Ghost groups and micro-batches, against a stock network for each group."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from benchmarks.micro_batches import peak_bytes
from msda_dist.errors import InputError
from msda_dist.models.norm import GhostNorm, replace_batch_norms, set_ghost_groups
from msda_dist.models.sync_norm import SyncBatchNorm
from tests.jobs import advance, learner_for, tiny


def outcome(run, inputs, *parameters):
    outputs = run(inputs)
    weights = torch.arange(outputs.numel()).view(outputs.shape).sin()
    return outputs, *torch.autograd.grad((outputs * weights).sum(), [inputs, *parameters])


def random_norm(places, affine=True):
    torch.manual_seed(0)
    norm = (nn.BatchNorm2d if places else nn.BatchNorm1d)(3, affine=affine)
    for tensor in (*norm.parameters(), norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    return norm


@given(st.integers(1, 4), st.integers(2, 5), st.sampled_from([(), (2, 3)]), st.booleans())
@pytest.mark.parametrize("as_compiled", [False, True])
def test_each_group_has_a_stock_norm_of_its_own(as_compiled, groups, rows, places, affine):
    stock = random_norm(places, affine).double()
    ours = nn.Sequential(copy.deepcopy(stock))
    replace_batch_norms(ours, GhostNorm)
    set_ghost_groups(ours, groups)
    inputs = (5 + torch.randn(groups * rows, 3, *places).double()).requires_grad_()
    buffers = [{n: b.clone() for n, b in stock.named_buffers()} for _ in range(groups)]

    def one_by_one(inputs):
        pairs = zip(buffers, inputs.chunk(groups), strict=True)
        return torch.cat([torch.func.functional_call(stock, *pair) for pair in pairs])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.compiler, "is_compiling", lambda: as_compiled)
        found = outcome(ours, inputs, *ours.parameters())
    assert_close(found, outcome(one_by_one, inputs, *stock.parameters()))
    for name, buffer in ours[0].named_buffers():
        assert_close(buffer.double(), torch.stack([b[name] for b in buffers]).double().mean(0))


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_synchronised_function_is_stock_batch_norm_and_saves_only_its_input(dtype, affine):
    stock = random_norm(True, affine)
    inputs = (3 + torch.randn(6, 3, 4, 4)).to(dtype).requires_grad_()

    def ours(inputs):
        outputs = SyncBatchNorm.apply(inputs, stock.weight, stock.bias, stock.eps)[0]
        saved = [each for each in outputs.grad_fn.saved_tensors if each is not None]
        assert [each.data_ptr() for each in saved if each.dim() > 1] == [inputs.data_ptr()]
        return outputs

    found, wanted = (outcome(run, inputs, *stock.parameters()) for run in (ours, stock))
    assert_close(found, wanted, rtol=1e-4 if dtype == torch.float32 else 2e-2, atol=1e-4)


GHOST = "model.norm=ghost", "model.ghost_groups=4", "data.source_batch=32", "data.target_batch=16"


@pytest.mark.parametrize("more", [["model.ghost_groups=1"], ["engine.micro_batches=4"]])
def test_one_group_at_a_time_runs_the_stock_kernel_once_a_pass(shards, more):
    learner = learner_for(tiny(shards, *GHOST, "method.name=source_only", *more))
    with torch.profiler.profile() as trace:
        advance(learner, [0])
    calls = sum(event.name == "aten::native_batch_norm_backward" for event in trace.events())
    assert calls == 4 * learner.method.backbone.micro_batches


def test_micro_batches_need_no_ghost_groups_where_statistics_are_frozen(shards):
    words = tiny(shards, "model.norm=frozen", "engine.precision=fp64", "method.name=cmss")
    whole, pieces = learner_for(words), learner_for([*words, "engine.micro_batches=5"])
    for learner in (whole, pieces):
        advance(learner, range(2))
    assert_close(pieces.strategy.state(), whole.strategy.state(), rtol=0, atol=1e-9)


def test_micro_batches_cut_the_memory_of_activations(shards):
    def peak(count):
        words = tiny(shards, *GHOST, "data.image_size=64", f"engine.micro_batches={count}")
        learner = learner_for(words)
        return peak_bytes(learner, learner.batch(0, learner.loader.load(0)))

    assert peak(4) < peak(1) / 3.5


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        (["engine.micro_batches=2"], "Set model.norm=ghost"),
        (["engine.micro_batches=2", "model.norm=sync"], "Set model.norm=ghost"),
        ([*GHOST, "model.ghost_groups=3"], "one of: 1, 2, 4, 8"),
        ([*GHOST, "model.ghost_groups=16"], "one of: 1, 2, 4, 8"),
        ([*GHOST, "engine.micro_batches=8"], "one of: 8"),
        ([*GHOST, "engine.micro_batches=3"], "Lower engine.micro_batches"),
        (["model.norm=frozen", "engine.micro_batches=7"], "Set that to 6 or less"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_fix(shards, words, fix):
    with pytest.raises(InputError, match=fix):
        learner_for(tiny(shards, *words))

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from msda_dist.data.batch import Batch, Needs
from msda_dist.data.building.pipeline import build_shards
from msda_dist.data.loading.assembly import assemble
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.sampler import Sampler
from msda_dist.data.loading.subsets import Segment, Subset
from msda_dist.data.loading.workers import loading
from tests.jobs import batch_of, learner_for, tiny
from tests.pictures import draw_domains


@pytest.mark.parametrize(("ranks", "lanes"), [(2, 1), (3, 2), (12, 1), (2, 4)])
def test_ranks_only_divide_the_batch_among_themselves(shards, ranks, lanes):
    loader = learner_for(tiny(shards, "data.target_batch=12", f"data.lanes={lanes}")).loader
    whole = batch_of(loader, 9)
    shares = [batch_of(replace(loader, rank=rank, ranks=ranks), 9) for rank in range(ranks)]
    for expected, *pieces in zip(*(tree_leaves(b.streams) for b in (whole, *shares)), strict=True):
        assert torch.equal(torch.cat(pieces), expected)


def test_workers_deliver_the_same_steps_in_order(shards):
    loader = learner_for(tiny(shards)).loader
    with loading(loader.load, range(3, 9), workers=2, pin=False) as steps:
        for step, loaded in zip(range(3, 9), steps, strict=True):
            pairs = zip(tree_leaves(loaded), tree_leaves(loader.load(step)), strict=True)
            assert all(np.array_equal(*pair) for pair in pairs)


def test_labels_domains_and_partners_belong_to_their_images(shards):
    plain = ("augment.rounds=0", "augment.shift=0", "augment.cutout=0", "augment.flip=false")
    loader = learner_for(tiny(shards, *plain)).loader
    source = batch_of(
        replace(loader, needs=replace(loader.needs, source=("weak", "strong"))), 2
    ).source
    images, shares = source.views["weak"].images, source.shares.view(-1, 1, 1, 1)
    assert torch.equal(images.sum((1, 3))[:, :15].view(-1, 3, 5).sum(2).argmax(1), source.labels)
    assert torch.equal(images.sum((2, 3)).argmax(1), source.domains)
    assert torch.equal(source.partner_labels, source.labels.roll(-1))
    mixed = shares * images + (1 - shares) * images.roll(-1, 0)
    torch.testing.assert_close(source.views["strong"].images, mixed)


def test_methods_with_one_seed_see_the_same_images(shards):
    loader = learner_for(tiny(shards)).loader
    plain = replace(loader, needs=Needs(source=("weak",)))
    assert torch.equal(batch_of(loader, 4).source.ids, batch_of(plain, 4).source.ids)


@pytest.mark.parametrize("mix", ["mixup", "cutmix"])
def test_off_the_cpu_views_compile_once_and_neither_read_a_value_nor_use_the_host(shards, mix):
    loader, graphs = learner_for(tiny(shards, f"method.mix={mix}")).loader, []
    torch._dynamo.reset()
    compiled = torch.compile(
        assemble, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    for step in range(3):
        loaded = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), loader.load(step))
        batch = compiled(loaded, Pixels, loader.needs.mixing, torch.zeros((), device="meta"))
        assert all(tensor.is_meta for tensor in tree_leaves(batch))
    assert len(graphs) == 1


def test_images_cross_to_the_device_as_bytes(shards):
    source, target = learner_for(tiny(shards)).loader.load(0).values()
    assert source.values.dtype == target.values.dtype == torch.uint8


def test_a_batch_has_named_streams(shards):
    batch = batch_of(learner_for(tiny(shards)).loader, 0)
    source, target = batch.source, batch.target
    assert batch.streams == {"source": source, "target": target}
    assert not hasattr(target, "labels")
    more = Batch(source, target, batch.progress, second_target=target)
    more = tree_map_only(torch.Tensor, torch.clone, more)
    assert torch.equal(more.streams["second_target"].ids, batch.target.ids)


def test_the_order_of_ten_million_samples_takes_little_memory():
    segments = tuple(Segment(n, range(1000), 1000 * n) for n in range(10_000))
    order = Sampler([Subset("big", segments)], 256, 0, "source", 1, 4)
    tracemalloc.start()
    ids = [
        s.id for step in range(10**6, 10**6 + 40) for _, s in order.samples(step, np.arange(256))
    ]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(set(ids)) == len(ids)
    assert peak < 4e6


@pytest.mark.parametrize(
    ("sampling", "first_domain", "first_class"),
    [("pooled", 60 / 72, 24 / 72), ("domains", 1 / 2, 1 / 3), ("classes", None, 1 / 4)],
)
def test_sources_are_drawn_in_the_shares_asked_for(sampling, first_domain, first_class):
    draw_domains(Path("in"), {"a": 60, "red": 6})
    draw_domains(Path("in"), {"b": 12}, ("cat", "dog", "fox"))
    build_shards("in", "out", shard_samples=7)
    words = f"data.sampling={sampling}", "data.validation=0", "data.source_batch=500"
    loader = learner_for(tiny("out", "method.name=source_only", *words)).loader
    sources = [batch_of(loader, step).source for step in range(8)]
    ids, domains, labels = (
        torch.cat([getattr(each, name) for each in sources])
        for name in ("ids", "domains", "labels")
    )
    assert torch.equal(domains, (ids >= 60).long()) and len(ids.unique()) == 72
    assert (labels == 0).float().mean() == pytest.approx(first_class, abs=0.01)
    if first_domain:
        assert (domains == 0).float().mean() == pytest.approx(first_domain, abs=0.01)
    else:
        assert labels.bincount().tolist() == [1000] * 4

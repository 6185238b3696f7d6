from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.order import fetches_per_shard, parts_of
from msda_dist.data.loading.sampler import Sampler


def stream(order, steps):
    return [each for step in steps for each in order.samples(step, range(order.batch))]


sizes = st.lists(st.integers(1, 70), min_size=1, max_size=4)


@given(sizes, st.integers(1, 30), st.integers(1, 90), st.integers(1, 4), st.integers(0, 99))
def test_each_image_comes_once_per_pass_over_its_domain(sizes, per_shard, batch, window, seed):
    parts = parts_of(sizes, per_shard)
    order = Sampler(parts, batch, seed, "source", 1, window)
    drawn = stream(order, range(3 * sum(sizes) // batch + 1))
    for number, part in enumerate(parts):
        ids = [sample.id for which, sample in drawn if which == number]
        for start in range(0, 3 * len(part), len(part)):
            assert sorted(ids[start : start + len(part)]) == [sample.id for sample in part]


@given(sizes, st.integers(1, 30), st.integers(2, 5), st.integers(0, 99))
def test_lanes_together_draw_every_image_equally_often(sizes, per_shard, lanes, seed):
    order = Sampler(parts_of(sizes, per_shard), lanes, seed, "source", lanes, 2)
    counts = Counter(sample.id for _, sample in stream(order, range(sum(sizes))))
    assert counts == dict.fromkeys(range(sum(sizes)), lanes)


def test_a_pass_is_whole_when_it_spans_several_blocks():
    order = Sampler(parts_of([7000, 2900, 100], 300), 500, 0, "source", 1, 4)
    assert sorted(sample.id for _, sample in stream(order, range(20, 40))) == list(range(10_000))


def test_any_step_can_be_looked_up_first_and_seeds_and_passes_differ():
    def order(seed):
        return Sampler(parts_of([60, 40], 8), 10, seed, "source", 1, 2)

    whole = stream(order(0), range(20))
    assert order(0).samples(17, [3, 8]) == [whole[173], whole[178]]
    assert whole[:100] != whole[100:]
    assert whole != stream(order(1), range(20))


def test_partners_come_from_different_domains_as_often_as_chance_gives():
    sizes = np.array([5000, 3000, 2000])
    order = Sampler(parts_of(sizes, 500), 40, 0, "source", 2, 4)
    domains = np.array([part for part, _ in stream(order, range(400))]).reshape(400, 40)
    differing = (domains != domains[:, order.partners(np.arange(40))]).mean()
    assert abs(differing - (1 - ((sizes / sizes.sum()) ** 2).sum())) < 0.015


def test_a_lane_keeps_to_its_own_shards_and_to_a_window_of_them():
    order = Sampler(parts_of([4000], 100), 40, 0, "source", 4, 2)
    per_step = [{s.shard for _, s in order.samples(step, range(10))} for step in range(300)]
    assert len(set().union(*per_step)) == 10
    assert max(map(len, per_step)) == 2


def test_with_a_lane_per_node_a_shard_is_fetched_about_once_a_pass():
    assert fetches_per_shard([40_000], nodes=8, lanes=8, batch=400) <= 1 + 8 / 40
    assert fetches_per_shard([40_000], nodes=8, lanes=1, batch=400) == 8


@given(sizes, st.integers(1, 12), st.integers(1, 3), st.integers(0, 99), st.data())
def test_in_turn_any_run_of_slots_has_equal_rows_and_the_remainder_goes_round(
    sizes, width, lanes, start, data
):
    order = Sampler(parts_of(sizes, 9), width * lanes, 0, "source", lanes, 2, in_turn=True)
    first = data.draw(st.integers(0, order.batch - 1))
    slots, total = range(first, data.draw(st.integers(first + 1, order.batch))), 0
    for step in range(start, start + len(sizes)):
        rows = np.bincount([part for part, _ in order.samples(step, slots)], minlength=len(sizes))
        assert np.ptp(rows) <= 1
        total += rows
    assert set(total) == {len(slots)}


@given(sizes, st.integers(1, 7), st.integers(1, 3))
def test_in_turn_each_image_of_a_domain_comes_equally_often(sizes, width, lanes):
    parts = parts_of(sizes, 9)
    order = Sampler(parts, width * lanes, 0, "source", lanes, 2, in_turn=True)
    drawn = stream(order, range(len(sizes) * sizes[-1]))
    counts = Counter(sample.id for part, sample in drawn if part == len(sizes) - 1)
    assert counts == {sample.id: width * lanes for sample in parts[-1]}

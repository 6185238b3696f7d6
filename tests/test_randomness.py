import numpy as np
import torch
from scipy import stats

from msda_dist.randomness import Draws, keyed_uniform, permutation


def splitmix(state, count):
    """The generator as its authors give it, one output at a time."""
    for _ in range(count):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        x = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ (x >> 27)) * 0x94D049BB133111EB % 2**64
        yield x ^ (x >> 31)


def test_a_permutation_sorts_the_splitmix_stream_of_its_key():
    from msda_dist.randomness import key

    assert (
        permutation(50, 3, "a").tolist()
        == np.argsort(np.array([*splitmix(key(3, "a"), 50)], np.uint64)).tolist()
    )


def test_a_slot_draws_the_same_among_any_other_slots():
    whole = Draws(1, 2, "source", np.arange(12)).uniform("x", 3)
    assert np.array_equal(Draws(1, 2, "source", np.array([7, 2])).uniform("x", 3), whole[[7, 2]])


def test_draws_are_uniform_and_unrelated_across_seed_step_side_and_name():
    slots = np.arange(4000)
    cases = [
        (0, 0, "a", "x"),
        (1, 0, "a", "x"),
        (0, 1, "a", "x"),
        (0, 0, "b", "x"),
        (0, 0, "a", "y"),
    ]
    columns = np.hstack([Draws(*case[:3], slots).uniform(case[3], 2) for case in cases])
    keys = Draws(0, 0, "a", slots).keys("x")
    on_device = torch.cat([keyed_uniform(keys, name, 3) for name in ("p", "q")], 1).numpy()
    columns = np.hstack([columns, on_device])
    assert min(stats.kstest(column, "uniform").pvalue for column in columns.T) > 1e-3
    assert np.abs(np.corrcoef(columns.T) - np.eye(columns.shape[1])).max() < 0.06

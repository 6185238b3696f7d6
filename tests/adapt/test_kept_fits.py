from pathlib import Path

import numpy as np

from msda_dist.adapt.kept_fits import KeptFits


def test_a_fit_is_reused_until_its_runs_or_labels_change_or_its_file_is_damaged():
    count = iter(range(9))

    def fitted(run="first", labels=None):
        fits = KeptFits(Path("fits"), (run,))
        return int(fits.get("head", lambda: {"weight": np.array(next(count))}, labels)["weight"])

    assert [fitted(), fitted(), fitted("second")] == [0, 0, 1]
    lessons = {1: 0, 2: 0}, {2: 0, 1: 0}, {1: 0, 2: 1}
    assert [fitted("second", labels) for labels in lessons] == [2, 2, 3]
    Path("fits/head.npz").write_bytes(Path("fits/head.npz").read_bytes()[:-30])
    assert fitted("second", lessons[-1]) == 4

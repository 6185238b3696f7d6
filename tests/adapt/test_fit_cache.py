from pathlib import Path

import numpy as np

from msda_dist.adapt.fit_cache import DiskFitCache
from msda_dist.features.options import ProbeOptions


def test_a_fit_is_reused_until_its_run_or_options_change_or_its_file_is_damaged():
    count = iter(range(9))

    def fitted(run="first", **options):
        fits, key = DiskFitCache(Path("fits"), run), ("plain", ProbeOptions(**options))
        return int(fits(key, lambda: {"weight": np.array(next(count))})["weight"])

    assert [fitted(), fitted(), fitted("second"), fitted(rounds=1), fitted()] == [0, 0, 1, 2, 0]
    for file in Path("fits").iterdir():
        file.write_bytes(file.read_bytes()[:-30])
    assert fitted() == 3

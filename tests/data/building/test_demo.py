from itertools import combinations

import numpy as np
from PIL import Image

from msda_dist.data.building.demo import draw_demo


def test_the_domains_share_no_digit_and_look_different(tmp_path):
    draw_demo(tmp_path)
    domains = {folder.name: list(folder.rglob("*.png")) for folder in tmp_path.iterdir()}
    numbers = sorted(int(path.stem) for paths in domains.values() for path in paths)
    assert len(domains) == 4
    assert numbers == list(range(1797))
    means = [np.mean([Image.open(path) for path in paths], 0) for paths in domains.values()]
    assert min(np.abs(a - b).mean() for a, b in combinations(means, 2)) > 30

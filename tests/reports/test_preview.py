from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist.cli import main
from msda_dist.data.building.pipeline import build_shards


def test_the_sheet_shows_each_domain_and_a_mix_of_the_sources():
    for domain, colour in {"a": "red", "b": "blue", "site": "lime"}.items():
        for name in ("x", "y"):
            (folder := Path("in", domain, name)).mkdir(parents=True)
            Image.new("RGB", (9, 9), colour).save(folder / "1.png")
    build_shards("in", "out", unlabelled=["site"])
    plain = "augment.rounds=0", "augment.cutout=0", "method.alpha=1000"
    assert main(["shards", "preview", "out", *plain, "--out", "sheet.png"]) == 0
    colours, counts = np.unique(
        np.reshape(Image.open("sheet.png"), (-1, 3)), return_counts=True, axis=0
    )
    tiles = {tuple(c): round(n / 112**2) for c, n in zip(colours.tolist(), counts, strict=True)}
    assert [tiles[each] for each in [(255, 0, 0), (0, 0, 255), (0, 255, 0)]] == [6, 6, 6]
    assert sum(n for (r, g, b), n in tiles.items() if g == 0 and min(r, b) > 100) == 4

"""The chart of docs/results/speed.md, from the output of `msda bench --json`.

python -m benchmarks.chart OUT.svg BENCH.json ...
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

BARS = {
    "plain_loop": ("plain loop", "#c4c7cb"),
    "careful_loop": ("careful loop", "#80868b"),
    "end_to_end_without_cache": ("ours without its cache", "#5b94cf"),
    "end_to_end": ("ours, end to end", "#1a66b3"),
    "step": ("our step alone", "#9cc3e8"),
}

if __name__ == "__main__":
    out, *paths = sys.argv[1:]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "msda"}
    figure, (panels,) = plt.subplots(
        1,
        len(paths),
        figsize=(8, 2.6),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for panel, path in zip(panels, paths, strict=True):
        figures = json.loads(Path(path).read_text())
        for name, (label, colour) in reversed(BARS.items()):
            least, middle, most = map(
                figures["images_per_second"][name].get, ("min", "median", "max")
            )
            panel.barh(label, middle, xerr=[[middle - least], [most - middle]], color=colour)
        title = f"{figures['setup']['method'].upper()} in {figures['setup']['precision']}"
        panel.set(title=title, xlabel="images/s: median and range")
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, metadata={"Date": None, "Creator": None})

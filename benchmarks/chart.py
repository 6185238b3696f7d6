"""The table and the chart of docs/results/speed.md, from the output of `msda bench --json`.

python -m benchmarks.chart OUT.svg < BENCH.json
"""

import json
import sys

import matplotlib.pyplot as plt

from msda_dist.bench import text
from msda_dist.cli.tables import print_table

BARS = {
    "plain_loop": ("plain loop", "#c4c7cb"),
    "careful_loop": ("careful loop", "#80868b"),
    "end_to_end_without_cache": ("ours without its cache", "#5b94cf"),
    "end_to_end": ("ours, end to end", "#1a66b3"),
    "step": ("our step alone", "#9cc3e8"),
}

if __name__ == "__main__":
    (out,), figures = sys.argv[1:], json.load(sys.stdin)
    print_table(text.table(figures))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "msda"}
    figure, panel = plt.subplots(figsize=(8, 2.6), layout="constrained")
    for name, (label, colour) in reversed(BARS.items()):
        least, middle, most = map(figures["images_per_second"][name].get, ("min", "median", "max"))
        panel.barh(label, middle, xerr=[[middle - least], [most - middle]], color=colour)
    title = f"{figures['setup']['method'].upper()} in {figures['setup']['precision']}"
    panel.set(title=title, xlabel="images/s: median and range")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, metadata={"Date": None, "Creator": None})

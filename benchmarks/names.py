"""What the classes' names are worth to a frozen SigLIP, and what meaningless ones cost.

python -m benchmarks.names SHARDS[:IMAGES] ... --runs DIR

IMAGES keeps so many random images of each domain. Each domain is the target in turn.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from statistics import fmean

import yaml

from benchmarks.data_sets import data_set
from msda_dist.cli.tables import print_table
from tests.jobs import train

ROWS = {  # The method, and whether the classes are named by their numbers.
    "`zero_shot`": ("zero_shot", False),
    "`cmsda_plus`, without names": ("cmsda_plus", False),
    "`trusted_names`": ("trusted_names", False),
    "`zero_shot`, with classes named 0, 1, 2…": ("zero_shot", True),
    "`trusted_names`, with those": ("trusted_names", True),
}


def accuracy(data, runs, target, method, is_numbered, words):
    folder = runs / target / (f"{method}-numbered" if is_numbered else method)
    words = [*words, f"data.root={data.root}", f"data.target={target}", "data.protocol=whole"]
    words += [f"method.name={method}", f"run.dir={folder}", "tracking.enabled=false"]
    if is_numbered:
        numbers = {name: str(n) for n, name in enumerate(data.store.manifest.classes)}
        (path := runs / "numbers.yaml").write_text(yaml.safe_dump(numbers))
        words.append(f"model.descriptions={path}")
    with contextlib.redirect_stdout(sys.stderr):
        return 100 * train(["frozen-siglip", *words])["target"]["accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="+")
    parser.add_argument("--runs", type=Path, required=True, help="where the folders go")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", dest="words")
    given = parser.parse_args()
    sets = [data_set(word, given.runs.resolve()) for word in given.shards]
    table = [["mean over the targets", *(folder.name for _, folder in sets)]]
    for label, row in ROWS.items():
        means = [
            fmean(accuracy(data, folder, name, *row, given.words) for name in data.domains)
            for data, folder in sets
        ]
        table.append([label, *(f"{mean:.1f}" for mean in means)])
    print_table(table)


if __name__ == "__main__":
    main()

"""How good `msda adapt`'s verdicts were, where the targets' images lie in folders by class.

python -m benchmarks.verdicts OUT [OUT ...]
"""

import sys
from pathlib import Path

import numpy as np

from msda_dist.adapting.evidence import Evidence
from msda_dist.adapting.folder import CANDIDATES, EVIDENCE, SHARDS
from msda_dist.adapting.target import Target
from msda_dist.adapting.verdict import judge
from msda_dist.cli.tables import print_table
from msda_dist.data.loading.splits import make_splits
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import open_store


def row(out):
    store = open_store(str(out / SHARDS))
    target = Target(store, make_splits(store, DataSettings(protocol="whole"), 0))
    evidence, truth = Evidence.load(out / EVIDENCE), [Path(p).parent.name for p in target.paths]
    accuracies = 100 * (np.array(target.classes)[evidence.predictions] == truth).mean(1)
    verdict = judge(evidence, target.classes)
    chosen = accuracies[CANDIDATES.index(verdict["model"])]
    guess, low, high = (100 * verdict["estimate"][key] for key in ("accuracy", "low", "high"))
    figures = *accuracies, accuracies.max() - chosen, guess - chosen
    estimate = f"{guess:.0f} ({low:.0f} to {high:.0f})"
    return [out.name, verdict["verdict"], estimate, *(f"{each:.1f}" for each in figures)]


if __name__ == "__main__":
    heading = ["", "verdict", "estimate", *CANDIDATES, "regret", "estimate's error"]
    print_table([heading, *(row(Path(out)) for out in sys.argv[1:])])

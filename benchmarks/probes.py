"""The choice of a frozen backbone's classifier, and what labels add, on each domain of some shards.

python -m benchmarks.probes SHARDS[:PIXELS] ... [--draws 3] [--labels]

Each target is tried as it is, and with its classes thinned to 10:1 and 100:1, on a frozen DINOv2's
cached features. Balanced accuracy is scored on the whole domain, because a thinned class has too
few images.
"""

import argparse
import contextlib
import io
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from msda_dist.adapt.candidates import Candidates
from msda_dist.adapt.evidence import Evidence
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.sample import draw, size_for, strata_of
from msda_dist.adapt.setup import Setup
from msda_dist.adapt.stored_plan import Options, StoredPlan
from msda_dist.adapt.trained_runs import load_run
from msda_dist.cli.tables import print_table
from msda_dist.config.defaults import Defaults
from msda_dist.config.recipe_files import read_recipe
from msda_dist.data.store import open_store
from msda_dist.features.active_learning import select_by_margin
from msda_dist.features.target import TargetFeatures
from msda_dist.job import training
from msda_dist.stages.linear_probe import PROBES, choose_probe
from tests.jobs import ALONE
from tests.sites import head_of, taught

RATIOS, BUDGETS = (1, 10, 100), (25, 50, 100, 150)
FROM_THE_SAMPLE = 50
"""The labels after these are chosen as by `--more`."""


class Domain:
    def __init__(self, root, pixels, name):
        out = Path("runs/probes", f"{Path(root).name}-{pixels}", name)
        settings = {"data.root": root, "data.target": name, "data.image_size": pixels}
        settings |= {"data.protocol": "whole", "data.validation": 0.1}
        settings |= {"run.snapshots": 0, "tracking.enabled": False}
        recipe, options = read_recipe("pacs-dinov2"), Options(gentle=False, minutes=None)
        plan = StoredPlan(target=name, options=options, minutes=0, recipe=recipe, overrides={})
        setup = Setup(plan, Defaults.today(), settings, out, [], "")
        with contextlib.redirect_stdout(io.StringIO()):
            training.run(config := setup.config(SOURCE_ONLY_RUN))
        run = load_run(setup, SOURCE_ONLY_RUN, ALONE)
        outputs = run.model.outputs(run.data.splits.target)
        runs = dict.fromkeys((SOURCE_ONLY_RUN, ADAPTED_RUN), run)
        evidence = Evidence.of(Candidates(runs, config, np.ones(len(outputs.ids), bool)))
        self.name, self.classes = name, run.data.splits.classes
        self.truth = run.model.cache.index(run.data.splits.target)[1]
        self.baseline = outputs.predictions
        sources = evidence.target.sources
        self.whole = TargetFeatures(sources, outputs.backbone_features * sources.scale)

    def thinned(self, ratio, seed):
        """The classes' counts fall geometrically, in a seeded order. Two classes take turns."""
        random, count = np.random.default_rng(seed), len(self.classes)
        order = random.permutation(count) if count > 2 else np.roll([0, 1], seed)
        members = [random.permutation(np.flatnonzero(self.truth == label)) for label in order]
        sizes = np.geomspace(len(members[0]), len(members[0]) / ratio, count).round().clip(1)
        kept = members if ratio == 1 else (m[: int(n)] for m, n in zip(members, sizes, strict=True))
        return random.permutation(np.concatenate(list(kept)))

    def balanced(self, predictions):
        return 100 * balanced_accuracy_score(self.truth, predictions)


def without_labels(domain, rows):
    site = replace(domain.whole, features=domain.whole.features[rows])
    scores = {
        each: domain.balanced(head_of(site, each).predict(domain.whole.features)) for each in PROBES
    }
    scores[SOURCE_ONLY_RUN] = domain.balanced(domain.baseline)
    chosen = scores[choose_probe(site).name]
    gain, regret = chosen - scores[SOURCE_ONLY_RUN], max(scores.values()) - chosen
    return {**scores, "chosen": chosen, "gain": gain, "regret": regret}


def with_labels(domain, seed):
    """Accuracy by the way of choosing and the number of labels.

    A third of the target is never labelled, and scores every way. On its own unlabelled rest, a
    way that takes the hard images would look better for having taken them away.
    """
    rows = domain.thinned(1, seed)
    site, truth = replace(domain.whole, features=domain.whole.features[rows]), domain.truth[rows]
    start, rival = (
        head_of(site),
        head_of(site, "centred" if choose_probe(site).name == "plain" else "plain"),
    )
    strata = strata_of(start.predict(site.features), rival.predict(site.features))
    head, scored = start, range(2 * len(rows) // 3, len(rows))
    sample, chosen, found = draw(strata[: scored.start], size_for(len(domain.classes))), [], {}

    def score(head):
        return 100 * (head.predict(site.features) == truth)[scored].mean()

    def learnt(taken):
        return taught(site, {row: truth[row] for row in taken})

    for count in BUDGETS:
        if count <= FROM_THE_SAMPLE:
            chosen = sample[:count]
        else:
            free = np.setdiff1d(np.arange(scored.start), chosen)
            features, more = site.features[free], count - len(chosen)
            chosen += free[select_by_margin(features, head.probabilities(features), more)].tolist()
        found["chosen", count] = score(head := learnt(chosen))
        found["random", count] = score(learnt(range(count)))
    taken = sample[:100]
    alone = LogisticRegression(C=100, max_iter=500).fit(site.features[taken], truth[taken])
    return found | {"regression": score(alone), "no labels": score(start)}


def mean(cases, key):
    return f"{fmean(case[key] for case in cases):.1f}"


def by_target(cases):
    table = [["target", "source-only", "chosen", *(f"at {ratio}:1" for ratio in RATIOS[1:])]]
    for name, own in cases.items():
        chosen = (mean(own[ratio], "chosen") for ratio in RATIOS)
        table.append([name, mean(own[1], SOURCE_ONLY_RUN), *chosen])
    return table


def by_ratio(cases):
    columns = [
        [
            *("", "Cases", "Mean gain over source-only", "Mean loss to the best classifier"),
            *("Cases over 2 points worse than source-only", "The worst change from source-only"),
        ]
    ]
    for ratio in RATIOS:
        own = [case for each in cases.values() for case in each[ratio]]
        gains = [case["gain"] for case in own]
        means = mean(own, "gain"), mean(own, "regret")
        losses = str(sum(gain < -2 for gain in gains)), f"{min(gains):.1f}"
        columns.append([f"{ratio}:1" if ratio > 1 else "as it is", str(len(own)), *means, *losses])
    return list(zip(*columns, strict=True))


def by_labels(curves):
    table = [["labels", "0", *map(str, BUDGETS), "regression"]]
    everything = [curve for own in curves.values() for curve in own]
    for name, own in (curves | {"mean": everything}).items():
        pairs = (f"{mean(own, ('chosen', n))} / {mean(own, ('random', n))}" for n in BUDGETS)
        table.append([name, mean(own, "no labels"), *pairs, mean(own, "regression")])
    return table


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("shards", nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--labels", action="store_true")
    arguments, cases, curves = parser.parse_args(), defaultdict(dict), {}
    for word in arguments.shards:
        root, _, pixels = word.partition(":")
        for name in open_store(root).manifest.domains:
            domain, seeds = Domain(root, int(pixels or 224), name), range(arguments.draws)
            for ratio in RATIOS:
                draws = (domain.thinned(ratio, seed) for seed in (seeds if ratio > 1 else [0]))
                cases[name][ratio] = [without_labels(domain, rows) for rows in draws]
            if arguments.labels:
                curves[name] = [with_labels(domain, seed) for seed in seeds]
    print_table(by_target(cases))
    print_table(by_ratio(cases))
    if curves:
        print_table(by_labels(curves))


if __name__ == "__main__":
    main()

"""How often the 95% intervals hold the truth where images come in groups, such as slides.

python -m benchmarks.grouped_intervals [MITOSES] [--draws 400]

A population of groups is the site, with its future images. A draw takes some of them as the target,
draws and labels the sample as `msda adapt` does, and scores it with the groups and without.
MITOSES are shards whose table named groups. Their model is logistic regression on a frozen DINOv2,
fitted to the other sites, and a target's slides are drawn with replacement.
"""

import argparse
from collections import defaultdict

import numpy as np
from sklearn.metrics import roc_auc_score

from msda_dist.adapt.ranking import rankings
from msda_dist.adapt.sample import draw
from msda_dist.adapt.scores import LabelledSample, score
from msda_dist.cli.tables import print_table
from msda_dist.features.grouping import rows_by

FIGURES = "accuracy", "balanced", "recall", "precision", "AUROC"


def simulated(bias=0.0, skill=0.0, failing=0.0, one_class=False, unevenness=0.5, apart=2.0):
    """The labels, margins and groups of 1,000 groups of about 30 images.

    Groups differ by these deviations in `bias` and `skill`, and a share of them is `failing`.
    """
    random = np.random.default_rng(0)
    sizes = np.ceil(30 * random.lognormal(0, unevenness, 1000)).astype(int)
    groups = np.repeat(np.arange(1000), sizes)
    labels = (random.random(1000)[groups] if one_class else random.random(len(groups))) < 0.3
    distance = np.where(random.random(1000) < failing, -apart, random.normal(apart, skill, 1000))
    means = (labels - 0.5) * distance[groups] + random.normal(0, bias, 1000)[groups]
    return labels.astype(int), random.normal(means), groups


POPULATIONS = {
    "groups are alike": {},
    "each leans to a class": {"bias": 1},
    "some are harder, uneven sizes": {"skill": 1.5, "unevenness": 1},
    "a tenth fail, the rest are easy": {"failing": 0.1, "apart": 5},
    "tracks of one class": {"bias": 1.5, "one_class": True, "apart": 3},
}


def real(root):
    from benchmarks import after_deploying as deployed
    from msda_dist.data.loading.splits import whole_domain
    from msda_dist.data.store import open_store

    deployed.SIZE, store = (112, 112), open_store(root)
    for name, rows in deployed.domains(root).items():
        sources = deployed.sources_for(root, name)
        logits = sources.probe.logits(rows["features"] * sources.scale)
        groups = store.rows(whole_domain(store.manifest, name))["group"]
        yield name, (1 - rows["labels"], logits[:, 0] - logits[:, 1], groups)


def coverage(population, count, draws):
    """By whether groups are used: for each draw and figure, whether it holds, and its width."""
    labels, margins, groups = population
    predicted, members = (margins > 0).astype(int), rows_by(groups)
    right = predicted == labels
    recalls = [right[labels == label].mean() for label in (0, 1)]
    truths = right.mean(), np.mean(recalls), recalls[1], right[predicted == 1].mean()
    truths += (roc_auc_score(labels, margins),)
    random, found = np.random.default_rng(1), defaultdict(list)
    for _ in range(draws):
        chosen = [members[n] for n in random.integers(len(members), size=count)]
        rows, of_rows = np.concatenate(chosen), np.repeat(np.arange(count), list(map(len, chosen)))
        for given in of_rows, None:
            known = {row: labels[rows[row]] for row in draw(predicted[rows], 100, given)}
            sample = LabelledSample(predicted[rows], known, given)
            scores = score(sample, predicted[rows], "ab")
            logits = np.outer(margins[rows[sample.rows]], [0, 1])
            ranking = rankings(logits, sample.labels, sample.weights, "ab", sample.groups).get("b")
            intervals = scores.accuracy, scores.labelled_classes > 1 and scores.balanced_accuracy
            intervals += scores.recall["b"], scores.precision["b"], ranking and ranking.auroc
            found[given is not None].append(
                [
                    (each.low <= truth <= each.high, each.high - each.low) if each else [np.nan] * 2
                    for each, truth in zip(intervals, truths, strict=True)
                ]
            )
    return {has_groups: np.nanmean(each, 0) for has_groups, each in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="?")
    parser.add_argument("--draws", type=int, default=400)
    given = parser.parse_args()
    sites = real(given.shards) if given.shards else ()
    sites = sites or ((name, simulated(**how)) for name, how in POPULATIONS.items())
    rows = [["held, % (groups ignored)", "groups", *FIGURES, "accuracy's width"]]
    for name, population in sites:
        for count in 5, 20:
            found = coverage(population, count, given.draws)
            pairs = [*zip(found[True][:, 0], found[False][:, 0], strict=True)]
            pairs.append((found[True][0, 1], found[False][0, 1]))
            rows.append([name, str(count), *(f"{100 * a:.0f} ({100 * b:.0f})" for a, b in pairs)])
    print_table(rows)


if __name__ == "__main__":
    main()

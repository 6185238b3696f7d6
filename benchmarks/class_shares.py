"""How far a run's predictions follow the classes' shares in its sources, or those in its target."""

from collections import Counter

import numpy as np

from msda_dist.config.resolving import config_from_words
from msda_dist.data.loading.splits import make_splits
from msda_dist.job.preparation import open_data


def shares_of(counts):
    total = sum(counts.values())
    return Counter({name: count / total for name, count in counts.items()})


def overlap(one, other):
    """Σ min of two sets of shares. No accuracy exceeds that of the predictions and the target."""
    return sum((one & other).values())


def mean_of_sources(folder, shards):
    """Every source counts alike, as it does in a batch with `data.sampling=equal`."""
    config = config_from_words([str(folder / "config.yaml"), f"data.root={shards}"])
    store, summed = open_data(config), Counter()
    for source in make_splits(store, config.data, config.train.seed).labelled:
        summed += shares_of(Counter(np.take(store.manifest.classes, store.rows(source)["label"])))
    return shares_of(summed)


def overlaps(sources, classes):
    """`classes` is that entry of a result's `target`."""
    target = shares_of({name: found["count"] for name, found in classes.items()})
    answers = (Counter(found["predicted_as"]) for found in classes.values())
    predictions = shares_of(sum(answers, Counter()))
    return {
        "sources_and_target": overlap(sources, target),
        "predictions_and_sources": overlap(predictions, sources),
        "predictions_and_target": overlap(predictions, target),
    }

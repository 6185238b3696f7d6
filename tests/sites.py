"""Sites whose features are drawn from known Gaussians."""

import numpy as np

from msda_dist.features.sources import Sources
from msda_dist.features.target import Site

WIDTH = 16


def gaussian_site(mix=(1, 1, 1), bias=0.0, noise=0.2, sizes=(300, 300), count=600, seed=0):
    """Return the site and its labels. A `bias` of 1 moves the target a whole class away."""
    random, classes = np.random.default_rng(seed), len(mix)

    def drawn(labels, offset):
        spread = noise * random.normal(size=(len(labels), WIDTH))
        return (np.eye(WIDTH)[labels] + offset + spread).astype(np.float32)

    labels = [np.arange(size) % classes for size in sizes]
    features = [drawn(own, 0.3 * np.eye(WIDTH)[8 + n]) for n, own in enumerate(labels)]
    sites = np.repeat(np.arange(len(sizes)), sizes)
    sources = Sources(
        np.vstack(features), np.concatenate(labels), sites, np.ones(classes) / classes
    )
    truth = random.choice(classes, count, p=np.divide(mix, sum(mix)))
    offset = bias * (np.eye(WIDTH)[0] - np.eye(WIDTH)[1]) + 0.2 * np.eye(WIDTH)[9]
    return Site(sources, drawn(truth, offset)), truth

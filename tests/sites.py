"""Domains whose features are drawn from known Gaussians."""

import numpy as np

from msda_dist.features.sources import SourceFeatures
from msda_dist.features.target import TargetFeatures
from msda_dist.stages.few_shot import LabelFreeFit, cross_validate, few_shot_head
from msda_dist.stages.linear_probe import PROBES, choose_probe

WIDTH = 16


def gaussian_site(mix=(1, 1, 1), bias=0.0, noise=0.2, sizes=(300, 300), count=600, seed=0):
    """Return the target and its labels. A `bias` of 1 moves the target a whole class away."""
    random, classes = np.random.default_rng(seed), len(mix)

    def drawn(labels, offset):
        spread = noise * random.normal(size=(len(labels), WIDTH))
        return (np.eye(WIDTH)[labels] + offset + spread).astype(np.float32)

    labels = [np.arange(size) % classes for size in sizes]
    features = [drawn(of_one, 0.3 * np.eye(WIDTH)[8 + n]) for n, of_one in enumerate(labels)]
    domains = np.repeat(np.arange(len(sizes)), sizes)
    sources = SourceFeatures(
        np.vstack(features), np.concatenate(labels), domains, np.ones(classes) / classes
    )
    truth = random.choice(classes, count, p=np.divide(mix, sum(mix)))
    offset = bias * (np.eye(WIDTH)[0] - np.eye(WIDTH)[1]) + 0.2 * np.eye(WIDTH)[9]
    return TargetFeatures(sources, drawn(truth, offset)), truth


def head_of(target, name=None):
    """A probe's classifier, by default that of the one which `auto` takes."""
    return (PROBES[name] if name else choose_probe(target)).head(target)


def taught(target, labels):
    return few_shot_head(target, labels, LabelFreeFit.fit(target))


def cross_validated(target, labels):
    found = cross_validate(target, labels, LabelFreeFit.fit(target))
    return {row: logits.argmax() for row, logits in found.items()}

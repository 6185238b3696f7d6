"""How many planted faults `msda audit` finds, and what it costs at DomainNet's size.

python -m benchmarks.audit SHARDS[:IMAGES] ... [--size PX] [--seeds N]
python -m benchmarks.audit --scale

IMAGES takes so many random images of each domain. If cleanlab is installed, it gets the same
features and labels, with out-of-fold probabilities from scikit-learn's logistic regression.
"""

import argparse
import resource
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from msda_dist.cli.tables import print_table
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.job.frozen_features import Extractor
from msda_dist.monitoring.audit import LABEL, OUTLIER, Audit, AuditedImages, examine
from msda_dist.monitoring.label_errors import LIKELY

MOVED = 0.1
DOMAINNET = 586_575, 345, 6, 384
"""Images, classes, domains, and DINOv2-small's width."""


def moved_labels(labels, seed):
    random, classes = np.random.default_rng(seed), labels.max() + 1
    rows, moved = random.permutation(len(labels))[: round(MOVED * len(labels))], labels.copy()
    moved[rows] = (labels[rows] + random.integers(1, classes, len(rows))) % classes
    return moved, rows


def ranked_by_cleanlab(features, labels):
    """By each of its two usual scores, under two strengths of the regression."""
    from cleanlab.rank import get_label_quality_scores

    for inverse_decay in 1, 30:
        regression = LogisticRegression(C=inverse_decay, max_iter=300)
        found = cross_val_predict(regression, normalize(features), labels, method="predict_proba")
        for score in "self_confidence", "normalized_margin":
            yield np.argsort(get_label_quality_scores(labels, found, method=score), kind="stable")


def measure(store, count, extractor, seeds):
    manifest = store.manifest
    domains = [whole_domain(manifest, name).between(0, count) for name in manifest.domains]
    labels = np.concatenate([store.rows(domain)["label"] for domain in domains]).astype(int)
    clean = AuditedImages(store, domains, labels, manifest.classes)
    features = extractor.features(store, clean.subset, torch.device("cpu"))

    def doubted(images):
        return Audit(images, images.findings(features.copy())).of_kind(LABEL)

    figures = []
    for seed in range(seeds):
        moved, rows = moved_labels(labels, seed)
        top = doubted(AuditedImages(store, domains, moved, manifest.classes))[: len(rows)]
        found = [issue for issue in top if issue.row in rows]
        rivals = ranked_by_cleanlab(features, moved) if find_spec("cleanlab") else ()
        of_cleanlab = [np.isin(order[: len(rows)], rows).mean() for order in rivals]
        is_mended = [issue.other == labels[issue.row] for issue in found]
        figures.append([len(found) / len(rows), np.mean(is_mended), *of_cleanlab])
    ours, mended, *theirs = (f"{100 * share:.1f}" for share in np.mean(figures, 0))
    as_it_is = Audit(clean, clean.findings(features.copy()))
    counts = [sum(i.score >= LIKELY for i in as_it_is.of_kind(kind)) for kind in (LABEL, OUTLIER)]
    return f"{len(labels):,}", ours, max(theirs, key=float, default=""), mended, *map(str, counts)


def at_scale():
    """Classes are overlapping Gaussians, and each domain has an offset."""
    (count, classes, domains, width), random = DOMAINNET, np.random.default_rng(0)
    labels, domain = random.integers(0, classes, count), np.sort(random.integers(0, domains, count))
    means, offsets = (
        0.3 * random.standard_normal((n, width), np.float32) for n in (classes, domains)
    )
    features = random.standard_normal((count, width), np.float32)
    for rows in np.array_split(np.arange(count), 100):
        features[rows] += means[labels[rows]] + offsets[domain[rows]]
    (moved, rows), flat = moved_labels(labels, 0), random.normal(-3, 0.5, count)
    started = time.process_time()
    found = examine(features, moved, domain, np.arange(count), flat)
    share = np.isin(np.argsort(-found.label_chances)[: len(rows)], rows).mean()
    gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    cells = [
        f"{count:,}",
        f"{time.process_time() - started:.0f}",
        f"{gb:.1f}",
        f"{100 * share:.1f}",
    ]
    print_table([["images", "CPU seconds", "GB", "moved labels found, %"], cells])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", nargs="*")
    parser.add_argument("--size", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scale", action="store_true")
    given = parser.parse_args()
    if given.scale:
        at_scale()
        return
    header = [
        "data",
        "images",
        "found, %",
        "by cleanlab",
        "true class suggested, %",
        "likely wrong labels",
        "odd images",
    ]
    table = [header]
    for root, _, count in (word.partition(":") for word in given.shards):
        arguments = open_store(root), int(count or 10**9), Extractor.usual(size=given.size)
        table.append([Path(root).name, *measure(*arguments, given.seeds)])
    print_table(table)


if __name__ == "__main__":
    main()

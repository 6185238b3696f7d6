"""How often `msda drift` raises an alarm where images come in groups, such as slides.

python -m benchmarks.grouped_drift SHARDS [--pixels 112] [--draws 100]

Each domain is the site in turn. A draw holds out whole groups, of about 150 images in all, as a
fresh batch. The rest is the site that the model remembers, on a frozen DINOv2's features.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks import after_deploying as deployed
from msda_dist.cli.tables import print_table
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.monitoring.drift import Reference

BATCH = 150
CASES = {
    "groups ignored": (False, False),
    "groups of both": (True, True),
    "of the site only": (True, False),
    "of the batch only": (False, True),
}
"""Whether the site's groups are known, and whether the batch's are."""


def some_groups(groups, random):
    """Flags for whole groups, of about `BATCH` images and at most half of all."""
    flags = np.zeros(len(groups), bool)
    for group in random.permutation(np.unique(groups)):
        if flags.sum() < BATCH and (flags | (groups == group)).mean() <= 0.5:
            flags |= groups == group
    return flags


def alarms(root, name, draws):
    store, domains = open_store(root), deployed.domains(root)
    groups = {each: store.rows(whole_domain(store.manifest, each))["group"] for each in domains}
    sources, random, found = (
        deployed.sources_for(root, name),
        np.random.default_rng(0),
        defaultdict(list),
    )
    predict = deployed.classifier(sources, domains[name])
    for _ in range(draws):
        flags = {each: some_groups(groups[each], random) for each in domains}
        site = deployed.take(domains[name], ~flags[name])
        batch_of, _ = deployed.remembered(sources, site, predict)

        def batch(domain, rows, has_groups, batch_of=batch_of):
            made = batch_of(deployed.take(domains[domain], rows))
            return (
                made._replace(groups=groups[domain][rows], has_named_groups=True)
                if has_groups
                else made
            )

        for case, (of_site, of_batch) in CASES.items():
            reference = Reference.fit(batch(name, ~flags[name], of_site), sources.classes)
            for domain in domains:
                changes = reference.changes(batch(domain, flags[domain], of_batch))
                found[case, domain == name].append(any(change.is_drift for change in changes))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards")
    parser.add_argument("--pixels", type=int, default=112)
    parser.add_argument("--draws", type=int, default=100)
    given = parser.parse_args()
    deployed.SIZE = given.pixels, given.pixels
    sites = {n: alarms(given.shards, n, given.draws) for n in deployed.domains(given.shards)}
    for is_same, title in (True, "fresh groups of the site, %"), (False, "another site, %"):
        rows = []
        for case in CASES:
            shares = [100 * np.mean(found[case, is_same]) for found in sites.values()]
            rows.append([case, *(f"{share:.0f}" for share in (*shares, np.mean(shares)))])
        print_table([[title, *sites, "mean"], *rows])


if __name__ == "__main__":
    main()

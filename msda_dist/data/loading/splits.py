"""Which samples of a manifest a run trains on, validates on and is scored on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from msda_dist.data.loading.groups import Groups
from msda_dist.data.loading.strata import Stratum, strata
from msda_dist.data.loading.subsets import Subset, joined, stored_splits
from msda_dist.data.loading.target_labels import given_labels, guessed_classes
from msda_dist.data.manifest import NO_LABEL, Manifest, Protocol
from msda_dist.data.names import name_key, natural_order, parse_domain_names
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import Store
from msda_dist.errors import InputError, unknown
from msda_dist.randomness import key

ORACLE_TEST_SHARE = 0.2
UNSEEN_CLASS = -2


@dataclass(frozen=True)
class Splits:
    sources: tuple[str, ...]
    labelled: tuple[Subset, ...]
    """What is trained on with labels: the sources, or for the oracle the target."""
    strata: tuple[Stratum, ...]
    """The same images, grouped as the sampler draws them."""
    validation: tuple[Subset, ...]
    target: Subset
    """What is trained on without labels."""
    test: Subset
    classes: tuple[str, ...]
    """The model's classes. They come from `labelled` alone, so no other label shapes the head."""
    class_shares: tuple[float, ...]
    """Each class's share of the labelled domains' images, whatever the sampling."""
    label_map: tuple[int, ...]
    """Maps the manifest's labels to the model's, or to `UNSEEN_CLASS`."""
    fingerprints: dict[str, str]
    """For each domain in use, a hash of its shards and class names."""
    groups: Groups = field(compare=False, repr=False)
    """Which images of the domains in use belong together."""
    given: Mapping[int, int] = field(default_factory=dict)
    """The model's label, by id, for each target image that the user hands over for training."""
    target_shares: tuple[tuple[Subset, int], ...] = ()
    """The target in groups, each with its share of the draws, unless all are drawn alike."""
    sites: Mapping[str, range] = field(default_factory=dict)
    """Each of the target's domains, with a range that holds its ids and no other's."""

    @property
    def is_oracle(self) -> bool:
        return any(subset.domain in self.sites for subset in self.labelled[:1])

    def sites_of(self, subset: Subset) -> np.ndarray:
        """The number of the site of each image in a part of the target."""
        ranges = list(self.sites.values())
        numbers = [
            next(n for n, ids in enumerate(ranges) if s.first_id in ids) for s in subset.segments
        ]
        return np.repeat(np.array(numbers, int), [len(segment.rows) for segment in subset.segments])

    def sample_of(self, subset: Subset, count: int) -> Subset:
        """About `count` images of a part of the target, fairly drawn from its sites."""
        return subset.where(first_of_each(self.sites_of(subset), count))


def first_of_each(groups: np.ndarray, count: int) -> np.ndarray:
    """Flags for the first rows of each group, in proportion to the groups and `count` in all."""
    flags = np.zeros(len(groups), bool)
    for group, size in enumerate(np.bincount(groups)):
        flags[np.flatnonzero(groups == group)[: -(-count * size // len(groups))]] = True
    return flags


def make_splits(store: Store, settings: DataSettings, seed: int, oracle: bool = False) -> Splits:
    manifest = store.manifest
    targets = _targets(manifest, settings)
    sites = [target_subsets(manifest, name, settings.protocol) for name in targets]
    adapt_on, test = (joined(parts, ",".join(targets)) for parts in zip(*sites, strict=True))
    sources = _sources(manifest, settings, targets)
    in_use = (each for n in (*sources, *targets) for each in stored_splits(manifest, n).values())
    groups = Groups(store, joined(in_use), settings.group_copies)
    if oracle:
        if len(targets) > 1:
            raise InputError("The oracle takes one target. Set data.target to one domain.")
        adapt_on, test = sites[0]
        adapt_on, test = _for_the_oracle(adapt_on, test, seed, groups)
    train_and_val = (
        [(adapt_on, None)] if oracle else [_source_subsets(name, store) for name in sources]
    )
    counts = [0 if val else int(settings.validation * len(subset)) for subset, val in train_and_val]
    divided = _hold_out([subset for subset, _ in train_and_val], counts, seed, groups)
    labelled = tuple(rest for rest, _ in divided)
    validation = (val or held for (_, val), (_, held) in zip(train_and_val, divided, strict=True))
    if settings.group_copies:  # A `val` split, or another named group, may still have a copy.
        validation = (
            each.where(~groups.have_copy_in(each, *labelled)) for each in validation if len(each)
        )

    domains = [subset.domain for subset in labelled]
    classes = settings.classes or _classes(manifest, domains)
    splits = Splits(
        sources=sources,
        labelled=labelled,
        strata=strata(labelled, settings.sampling, store) if labelled else (),
        validation=tuple(subset for subset in validation if len(subset)),
        target=adapt_on,
        test=test,
        classes=classes,
        class_shares=_class_shares(manifest, domains, classes),
        label_map=label_map(manifest, classes),
        fingerprints={name: fingerprint(manifest, name) for name in (*sources, *targets)},
        groups=groups,
        target_shares=tuple((site, len(site)) for site, _ in sites if len(sites) > 1),
        sites={name: joined(parts).ids for name, parts in zip(targets, sites, strict=True)},
    )
    if settings.target_guesses:
        by_guess = guessed_classes(store, adapt_on, Path(settings.target_guesses), classes)
        splits = replace(splits, target_shares=tuple(by_guess))
    labels = given_labels(store, adapt_on, settings, classes, splits.label_map, seed)
    if labels and not sources:
        raise InputError("A run without sources takes no labels. Give them to `msda adapt --from`.")
    if labels and oracle:
        raise InputError("The oracle has all the target's labels. Hand over none.")
    return _with_target_labels(splits, labels, store) if labels else splits


def _with_target_labels(splits: Splits, labels: Mapping[int, int], store: Store) -> Splits:
    """Labelled target images train as one more source, of average size. No copy is scored."""
    subset = splits.target.where(np.isin(np.arange(len(splits.target)), list(labels)))
    ids = (sample.id for sample in subset)
    is_seen = np.isin(store.rows(splits.test)["content"], store.rows(subset)["content"])
    if is_seen.all():
        raise InputError(f"Every image of '{subset.domain}' is handed over, so none can be scored.")
    subset = replace(subset, domain=f"{subset.domain} (labelled)")
    share = sum(each.share for each in splits.strata) // len(splits.labelled)
    return replace(
        splits,
        labelled=(*splits.labelled, subset),
        strata=(*splits.strata, Stratum(subset, len(splits.labelled), share)),
        test=splits.test.where(~is_seen),
        given=dict(zip(ids, (labels[row] for row in sorted(labels)), strict=True)),
    )


def target_subsets(
    manifest: Manifest, name: str, protocol: Protocol | None
) -> tuple[Subset, Subset]:
    """Return the subset that a run adapts on, and the one that it is scored on."""
    if (protocol or manifest.domains[name].protocol) == "whole":
        return (whole := whole_domain(manifest, name)), whole
    splits = stored_splits(manifest, name)
    return _first(splits, "train", "test", "val"), _first(splits, "test", "val", "train")


def whole_domain(manifest: Manifest, name: str) -> Subset:
    """Return each image of a domain once, though lists may put one in several splits."""
    splits, count = stored_splits(manifest, name).values(), manifest.domains[name].count
    for subset in (joined(splits, name), *splits):
        if len(subset) == count:
            return subset
    raise InputError(f"The splits of '{name}' overlap, so they cannot be joined. Choose one.")


def label_map(manifest: Manifest, classes: tuple[str, ...]) -> tuple[int, ...]:
    labels = {name_key(name): label for label, name in enumerate(classes)}
    return tuple(labels.get(name_key(name), UNSEEN_CLASS) for name in manifest.classes)


def fingerprint(manifest: Manifest, name: str) -> str:
    """Hash a domain's shards and classes. The hash stays the same when other domains are added."""
    splits = manifest.domains[name].splits.items()
    files = {split: [(s.sha256, s.index.sha256) for s in each.shards] for split, each in splits}
    return hashlib.sha256(json.dumps([manifest.classes_of(name), files]).encode()).hexdigest()[:16]


def _targets(manifest: Manifest, settings: DataSettings) -> tuple[str, ...]:
    names = list(manifest.domains)
    if settings.target is None:
        unlabelled = [name for name in names if not manifest.domains[name].labelled]
        if len(unlabelled) != 1:
            raise InputError(f"Set data.target to the domain to adapt to: {', '.join(names)}.")
        return (unlabelled[0],)
    return parse_domain_names(settings.target, names, "data.target")


def _sources(
    manifest: Manifest, settings: DataSettings, targets: tuple[str, ...]
) -> tuple[str, ...]:
    if settings.classes:
        if settings.sources:
            raise InputError("This run reads no source. Leave data.sources out.")
        return ()
    others = [
        name for name, domain in manifest.domains.items() if name not in targets and domain.labelled
    ]
    if not others:
        raise InputError(
            f"No domain but '{','.join(targets)}' has labels. Add one, or change data.target."
        )
    for name in settings.sources or others:
        choose = f"Choose from: {', '.join(others)}."
        if name in targets:
            raise InputError(
                f"data.sources includes the target, '{name}', whose labels must stay unseen. "
                + choose
            )
        if name not in manifest.domains:
            raise InputError("data.sources: " + unknown("domain", name, others))
        if name not in others:
            raise InputError(f"data.sources includes '{name}', which has no labels. {choose}")
    return tuple(sorted(set(settings.sources or others)))


def _source_subsets(name: str, store: Store) -> tuple[Subset, Subset | None]:
    """Return a source's labelled images to train on, and those of its `val` split if it has one."""
    stored = stored_splits(store.manifest, name)
    labelled = {split: _labelled(subset, store) for split, subset in stored.items()}
    splits = {split: subset for split, subset in labelled.items() if len(subset)}
    subset = _first(splits, "train", "test", "val")
    return subset, None if splits.get("val") is subset else splits.get("val")


def _for_the_oracle(
    adapt_on: Subset, test: Subset, seed: int, groups: Groups
) -> tuple[Subset, Subset]:
    is_unsplit, adapt_on = adapt_on is test, _labelled(adapt_on, groups.store)
    if is_unsplit and len(adapt_on):
        count = max(1, int(ORACLE_TEST_SHARE * len(adapt_on)))
        ((adapt_on, test),) = _hold_out([adapt_on], [count], seed, groups)
    if not len(adapt_on) or not len(test):
        raise InputError(
            f"The oracle trains on the target's labels, and '{test.domain}' has too few labelled "
            "images, or groups, to train and score it on. Choose another method or target."
        )
    return adapt_on, test


def _labelled(subset: Subset, store: Store) -> Subset:
    splits = store.manifest.domains[subset.domain].splits.values()
    if all(split.labelled == split.count for split in splits):
        return subset
    return subset.where(store.rows(subset)["label"] != NO_LABEL)


def _classes(manifest: Manifest, domains: list[str]) -> tuple[str, ...]:
    """Keep a benchmark's order. Sort any other, which could depend on when a target was added."""
    present = {name for domain in domains for name in manifest.classes_of(domain)}
    if len(present) < 2:
        raise InputError("The labelled domains have one class between them. Add another.")
    if all(manifest.domains[domain].benchmark for domain in domains):
        return tuple(name for name in manifest.classes if name in present)
    return tuple(sorted(present, key=natural_order))


def _class_shares(
    manifest: Manifest, domains: list[str], classes: tuple[str, ...]
) -> tuple[float, ...]:
    if not domains:
        return (1 / len(classes),) * len(classes)
    splits = [split for name in domains for split in manifest.domains[name].splits.values()]
    totals = np.sum([split.class_counts for split in splits], 0).tolist()
    counts, total = dict(zip(manifest.classes, totals, strict=True)), sum(totals)
    return tuple(counts[name] / total for name in classes)


def _first(splits: dict[str, Subset], *names: str) -> Subset:
    return next(splits[name] for name in names if name in splits)


def _hold_out(
    subsets: Sequence[Subset], counts: Sequence[int], seed: int, groups: Groups
) -> list[tuple[Subset, Subset]]:
    """Divide each subset into the rest and a seeded hold-out of about its count.

    The images of one group are never separated.
    """
    domains = [groups.store.manifest.domains[subset.domain] for subset in subsets]
    splits = [split for domain in domains for split in domain.splits.values()]
    if any(counts) and (groups.counts_copies or any(split.grouped for split in splits)):
        return _hold_out_groups(subsets, counts, seed, list(map(groups.of, subsets)))
    return [
        _hold_out_a_range(subset, count, seed)
        for subset, count in zip(subsets, counts, strict=True)
    ]


def _hold_out_a_range(subset: Subset, count: int, seed: int) -> tuple[Subset, Subset]:
    """Consecutive samples are a fair sample, because the build shuffled them."""
    start = key(seed, "hold-out", subset.domain) % (len(subset) - count + 1)
    before, after = subset.between(0, start), subset.between(start + count, len(subset))
    return joined([before, after], subset.domain), subset.between(start, start + count)


def _hold_out_groups(
    subsets: Sequence[Subset], counts: Sequence[int], seed: int, groups: Sequence[np.ndarray]
) -> list[tuple[Subset, Subset]]:
    """Groups are taken in a seeded order, in all domains at once, up to half of any domain."""
    names = np.unique(np.concatenate(groups))
    group_ids = [np.searchsorted(names, of_subset) for of_subset in groups]
    sizes = np.stack([np.bincount(ids, minlength=len(names)) for ids in group_ids], 1)
    wanted, most = np.array(counts), np.where(counts, sizes.sum(0) // 2, 0)
    held, taken = np.zeros_like(wanted), np.zeros(len(names), bool)
    for group in np.argsort([key(seed, "hold-out", int(name)) for name in names]):
        size = sizes[group]
        if ((held < wanted) & (size > 0)).any() and (held + size <= most).all():
            held, taken[group] = held + size, True
        if (held >= wanted).all():
            break
    pairs = zip(subsets, group_ids, strict=True)
    return [(subset.where(~taken[ids]), subset.where(taken[ids])) for subset, ids in pairs]

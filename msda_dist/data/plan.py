"""Which samples of a manifest a run trains on, validates on and is scored on."""

import hashlib
import json
from dataclasses import dataclass

from msda_dist.data.hold_outs import hold_out
from msda_dist.data.importing.names import name_key, natural_order
from msda_dist.data.manifest import NO_LABEL, Manifest, Protocol
from msda_dist.data.parts import Part, split_parts
from msda_dist.data.sampling import Stratum, strata
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import Store
from msda_dist.errors import InputError, unknown

ORACLE_TEST_SHARE = 0.2
UNSEEN_CLASS = -2


@dataclass(frozen=True)
class Plan:
    sources: tuple[str, ...]
    labelled: tuple[Part, ...]
    """Trained on with labels: the sources, or for the oracle the target."""
    strata: tuple[Stratum, ...]
    """The same images, as they are drawn."""
    validation: tuple[Part, ...]
    target: Part
    """Trained on without labels."""
    test: Part
    classes: tuple[str, ...]
    """The model's: those that the labelled parts have. Other labels cannot shape the head."""
    class_shares: tuple[float, ...]
    """Of the labelled domains' images, however they are drawn."""
    label_map: tuple[int, ...]
    """From the manifest's labels to the model's, or to `UNSEEN_CLASS`."""
    fingerprints: dict[str, str]
    """For each domain in use, a hash of its shards and class names."""


def make_plan(store: Store, settings: DataSettings, seed: int, oracle: bool = False) -> Plan:
    manifest = store.manifest
    target = _target(manifest, settings)
    sources = _sources(manifest, settings, target)
    adapt_on, test = target_parts(manifest, target, settings.protocol)
    if oracle:
        adapt_on, test = _for_the_oracle(adapt_on, test, seed, store)
    sides = [(adapt_on, None)] if oracle else [_source_parts(name, store) for name in sources]
    counts = [0 if val else int(settings.validation * len(part)) for part, val in sides]
    divided = hold_out([part for part, _ in sides], counts, seed, store)
    labelled = tuple(rest for rest, _ in divided)
    validation = (val or held for (_, val), (_, held) in zip(sides, divided, strict=True))

    classes = _classes(manifest, domains := [part.domain for part in labelled])
    return Plan(
        sources=sources,
        labelled=labelled,
        strata=strata(labelled, settings.sampling, store),
        validation=tuple(part for part in validation if len(part)),
        target=adapt_on,
        test=test,
        classes=classes,
        class_shares=_class_shares(manifest, domains, classes),
        label_map=label_map(manifest, classes),
        fingerprints={name: fingerprint(manifest, name) for name in (*sources, target)},
    )


def target_parts(manifest: Manifest, name: str, protocol: Protocol | None) -> tuple[Part, Part]:
    """What a run adapts on, and what it is scored on."""
    if (protocol or manifest.domains[name].protocol) == "whole":
        return (whole := whole_domain(manifest, name)), whole
    splits = split_parts(manifest, name)
    return _first(splits, "train", "test", "val"), _first(splits, "test", "val", "train")


def whole_domain(manifest: Manifest, name: str) -> Part:
    """Each image once, though lists may put one in several splits."""
    splits, count = split_parts(manifest, name).values(), manifest.domains[name].count
    for part in (sum(splits, Part(name, ())), *splits):
        if len(part) == count:
            return part
    raise InputError(f"The splits of '{name}' overlap, so they cannot be joined. Choose one.")


def label_map(manifest: Manifest, classes: tuple[str, ...]) -> tuple[int, ...]:
    labels = {name_key(name): label for label, name in enumerate(classes)}
    return tuple(labels.get(name_key(name), UNSEEN_CLASS) for name in manifest.classes)


def fingerprint(manifest: Manifest, name: str) -> str:
    """It stays the same when other domains are added."""
    splits = manifest.domains[name].splits.items()
    files = {split: [(s.sha256, s.index.sha256) for s in each.shards] for split, each in splits}
    return hashlib.sha256(json.dumps([manifest.classes_of(name), files]).encode()).hexdigest()[:16]


def _target(manifest: Manifest, settings: DataSettings) -> str:
    names = list(manifest.domains)
    if settings.target is None:
        unlabelled = [name for name in names if not manifest.domains[name].labelled]
        if len(unlabelled) != 1:
            raise InputError(f"Set data.target to the domain to adapt to: {', '.join(names)}.")
        return unlabelled[0]
    if settings.target not in names:
        raise InputError("data.target: " + unknown("domain", settings.target, names))
    return settings.target


def _sources(manifest: Manifest, settings: DataSettings, target: str) -> tuple[str, ...]:
    others = [
        name for name, domain in manifest.domains.items() if name != target and domain.labelled
    ]
    if not others:
        raise InputError(f"No domain but '{target}' has labels. Add one, or change data.target.")
    for name in settings.sources or others:
        choose = f"Choose from: {', '.join(others)}."
        if name == target:
            raise InputError(
                f"data.sources includes the target, '{target}', whose labels must stay unseen. "
                + choose
            )
        if name not in manifest.domains:
            raise InputError("data.sources: " + unknown("domain", name, others))
        if name not in others:
            raise InputError(f"data.sources includes '{name}', which has no labels. {choose}")
    return tuple(sorted(set(settings.sources or others)))


def _source_parts(name: str, store: Store) -> tuple[Part, Part | None]:
    """The labelled images to train on, and those of its own `val` split."""
    splits = {s: _labelled(part, store) for s, part in split_parts(store.manifest, name).items()}
    splits = {split: part for split, part in splits.items() if len(part)}
    part = _first(splits, "train", "test", "val")
    return part, None if splits.get("val") is part else splits.get("val")


def _for_the_oracle(adapt_on: Part, test: Part, seed: int, store: Store) -> tuple[Part, Part]:
    is_one, adapt_on = adapt_on is test, _labelled(adapt_on, store)
    if is_one and len(adapt_on):
        count = max(1, int(ORACLE_TEST_SHARE * len(adapt_on)))
        ((adapt_on, test),) = hold_out([adapt_on], [count], seed, store)
    if not len(adapt_on) or not len(test):
        raise InputError(
            f"The oracle trains on the target's labels, and '{test.domain}' has too few labelled "
            "images, or groups, to train and score it on. Choose another method or target."
        )
    return adapt_on, test


def _labelled(part: Part, store: Store) -> Part:
    splits = store.manifest.domains[part.domain].splits.values()
    if all(split.labelled == split.count for split in splits):
        return part
    return part.where(store.rows(part)["label"] != NO_LABEL)


def _classes(manifest: Manifest, domains: list[str]) -> tuple[str, ...]:
    """A benchmark's order is fixed. Any other could depend on when a target was added."""
    present = {name for domain in domains for name in manifest.classes_of(domain)}
    if len(present) < 2:
        raise InputError("The labelled domains have one class between them. Add another.")
    if all(manifest.domains[domain].benchmark for domain in domains):
        return tuple(name for name in manifest.classes if name in present)
    return tuple(sorted(present, key=natural_order))


def _class_shares(
    manifest: Manifest, domains: list[str], classes: tuple[str, ...]
) -> tuple[float, ...]:
    splits = [split for name in domains for split in manifest.domains[name].splits.values()]
    totals = map(sum, zip(*(split.class_counts for split in splits), strict=True))
    counts, everyone = (
        dict(zip(manifest.classes, totals, strict=True)),
        sum(s.labelled for s in splits),
    )
    return tuple(counts[name] / everyone for name in classes)


def _first(splits: dict[str, Part], *names: str) -> Part:
    return next(splits[name] for name in names if name in splits)

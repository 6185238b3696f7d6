"""Which samples of a manifest a run trains on, validates on and is scored on."""

import hashlib
import json
from dataclasses import dataclass

from msda_dist.data.manifest import Manifest
from msda_dist.data.parts import Part, Segment
from msda_dist.data.settings import DataSettings
from msda_dist.errors import InputError, unknown
from msda_dist.randomness import key

ORACLE_TEST_SHARE = 0.2
UNSEEN_CLASS = -2


@dataclass(frozen=True)
class Plan:
    sources: tuple[str, ...]
    labelled: tuple[Part, ...]
    """Trained on with labels: the sources, or for the oracle the target."""
    validation: tuple[Part, ...]
    target: Part
    """Trained on without labels."""
    test: Part
    classes: tuple[str, ...]
    """The model's: those that the labelled parts have. Other labels cannot shape the head."""
    label_map: tuple[int, ...]
    """From the manifest's labels to the model's, or to `UNSEEN_CLASS`."""
    fingerprints: dict[str, str]
    """For each domain in use, a hash of its shards and class names."""


def make_plan(manifest: Manifest, settings: DataSettings, seed: int, oracle: bool = False) -> Plan:
    target = _target(manifest, settings)
    sources = _sources(manifest, settings, target)
    splits = _splits(manifest)
    adapt_on = _first(splits[target], "train", "test", "val")
    test = _first(splits[target], "test", "val", "train")
    if oracle:
        _check_labelled(manifest, target, "The oracle trains on the target's labels")
        if adapt_on is test:
            adapt_on, test = _hold_out(test, max(1, int(ORACLE_TEST_SHARE * len(test))), seed)
        if not len(adapt_on):
            raise InputError(f"'{target}' has too few images to train and score the oracle on.")

    labelled, validation = [], []
    for name in [target] if oracle else sources:
        part = adapt_on if oracle else _first(splits[name], "train", "test", "val")
        held = splits[name].get("val")
        if oracle or held is None or held is part:
            part, held = _hold_out(part, int(settings.validation * len(part)), seed)
        labelled.append(part)
        validation += [held] if len(held) else []

    known = [s for part in labelled for s in manifest.domains[part.domain].splits.values()]
    present = [n for n in range(len(manifest.classes)) if any(s.class_counts[n] for s in known)]
    if len(present) < 2:
        raise InputError("The labelled domains have one class between them. Add another.")
    renumbered = {old: new for new, old in enumerate(present)}
    return Plan(
        sources=sources,
        labelled=tuple(labelled),
        validation=tuple(validation),
        target=adapt_on,
        test=test,
        classes=tuple(manifest.classes[label] for label in present),
        label_map=tuple(renumbered.get(n, UNSEEN_CLASS) for n in range(len(manifest.classes))),
        fingerprints={name: _fingerprint(manifest, name) for name in (*sources, target)},
    )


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
        if name == target:
            raise InputError(
                f"data.sources includes the target, '{target}', whose labels must stay unseen. "
                f"Choose from: {', '.join(others)}."
            )
        if name not in manifest.domains:
            raise InputError("data.sources: " + unknown("domain", name, others))
        _check_labelled(manifest, name, "A source needs a label on every image")
    return tuple(sorted(set(settings.sources or others)))


def _check_labelled(manifest: Manifest, name: str, reason: str) -> None:
    domain = manifest.domains[name]
    if missing := domain.count - domain.labelled:
        raise InputError(
            f"{reason}, and {missing:,} of the {domain.count:,} images of '{name}' have none. "
            "Put them in class folders and rebuild, or choose other domains."
        )


def _splits(manifest: Manifest) -> dict[str, dict[str, Part]]:
    parts: dict[str, dict[str, Part]] = {name: {} for name in manifest.domains}
    first_id = 0
    for name, domain in manifest.domains.items():
        for split_name, split in domain.splits.items():
            segments = []
            for shard in split.shards:
                segments.append(Segment(shard, range(shard.count), first_id))
                first_id += shard.count
            parts[name][split_name] = Part(name, tuple(segments))
    return parts


def _first(splits: dict[str, Part], *names: str) -> Part:
    return next(splits[name] for name in names if name in splits)


def _hold_out(part: Part, count: int, seed: int) -> tuple[Part, Part]:
    """What is left, and `count` neighbours: a fair sample, because the build shuffled them."""
    start = key(seed, "hold-out", part.domain) % (len(part) - count + 1)
    rest = part.between(0, start) + part.between(start + count, len(part))
    return rest, part.between(start, start + count)


def _fingerprint(manifest: Manifest, name: str) -> str:
    splits = manifest.domains[name].splits.items()
    files = {split: [(s.sha256, s.index.sha256) for s in each.shards] for split, each in splits}
    return hashlib.sha256(json.dumps([manifest.classes, files]).encode()).hexdigest()[:16]

"""The classes of a set of shards: their order, their renaming, and warnings about them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from msda_dist.data.names import commonest_spellings, label_text, loose_key, name_key, natural_order
from msda_dist.data.sources.file_refs import DiskFile
from msda_dist.data.sources.reader import Entry
from msda_dist.errors import InputError, nearest, unknown

_MAX_NAMED = 8
_MAX_COMPARED = 2000


def class_names(entries: list[Entry], first: Sequence[str]) -> tuple[str, ...]:
    """Return the classes in label order: those of `first`, then the others alphabetically."""
    spellings = commonest_spellings(e.class_name for e in entries if e.class_name is not None)
    kept = {name_key(name): name for name in reversed(first)}
    others = (name for key, name in spellings.items() if key not in kept)
    return (
        *(name for name in first if kept[name_key(name)] == name),
        *sorted(others, key=natural_order),
    )


def class_notes(classes: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Given each domain's classes, warn of near misses and of classes that only one domain has."""
    labelled = {domain: set(names) for domain, names in classes.items() if names}
    class_domains = {
        name: [domain for domain in labelled if name in labelled[domain]]
        for name in sorted(set().union(*labelled.values()))
    }
    for one, other in _near_misses(class_domains):
        yield (
            f"'{one}' ({', '.join(class_domains[one])}) and '{other}' "
            f"({', '.join(class_domains[other])}) are separate classes. If they are one, build "
            f"with --rename '{one}={other}'."
        )
    if len(labelled) < 2:
        return
    for domain, names in labelled.items():
        lone = sorted(name for name in names if len(class_domains[name]) == 1)
        if len(lone) == len(names):
            yield (
                f"'{domain}' shares no class with another domain. Match its classes with --rename "
                f"OLD=NEW, or if it has no labels, build with --unlabelled '{domain}'."
            )
        elif lone:
            more = f" and {len(lone) - _MAX_NAMED} more" if len(lone) > _MAX_NAMED else ""
            yield (
                f"Only '{domain}' has {', '.join(lone[:_MAX_NAMED])}{more}. With it as the "
                "target no source has them, and their images count as errors."
            )


def _near_misses(class_domains: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Yield pairs of similar names, the rarer first. `class_domains` has each class's domains.

    Names that occur in the same domain are taken to be different classes, unless they differ only
    in spaces and punctuation.
    """
    names = sorted(class_domains, key=lambda name: len(class_domains[name]))
    keys = {name: loose_key(name) for name in names}
    commonest = {key: name for name, key in keys.items() if key}
    numbers = {name: re.findall(r"\d+", name) for name in names}
    for position, name in enumerate(names):
        match: str | None = commonest.get(keys[name], name)
        if match == name and len(names) <= _MAX_COMPARED:
            domains = set(class_domains[name])
            apart = (n for n in names[position + 1 :] if domains.isdisjoint(class_domains[n]))
            match = nearest(name, (n for n in apart if numbers[n] == numbers[name]), cutoff=0.8)
        if match and match != name:
            yield name, match


def read_renames(words: Sequence[str]) -> dict[str, str]:
    """Each word is `OLD=NEW`, `DOMAIN/OLD=NEW`, or a YAML or JSON file of such pairs."""
    renames = {}
    for word in words:
        if "=" in word:
            old, _, new = word.partition("=")
            renames[old] = new
            continue
        try:
            pairs = yaml.load(DiskFile(Path(), word).read_text(), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            pairs = None
        if not isinstance(pairs, dict) or not all(isinstance(new, str) for new in pairs.values()):
            raise InputError(f"{word} is not a mapping. Write a line `old: new` for each class.")
        renames |= pairs
    return renames


def rename_classes(entries: list[Entry], renames: Mapping[str, str]) -> None:
    """Renames apply at once, so two names can be swapped. An empty new name removes the label."""
    if not renames:
        return
    new_names = {name_key(old): label_text(new) for old, new in renames.items()}
    present = {(entry.domain, entry.class_name) for entry in entries if entry.class_name}
    known = {name for _, name in present} | {f"{domain}/{name}" for domain, name in present}
    for old in renames:
        if name_key(old) not in map(name_key, known):
            alike = sorted(each for each in known if ("/" in each) == ("/" in old))
            raise InputError("--rename: " + unknown("class", old, alike))
    for entry in entries:
        if entry.class_name is not None:
            general = new_names.get(name_key(entry.class_name), entry.class_name)
            in_domain = name_key(f"{entry.domain}/{entry.class_name}")
            entry.class_name = new_names.get(in_domain, general)

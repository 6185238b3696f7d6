"""The classes of a set of shards, and what looks wrong among them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from msda_dist.data.building.readers.entries import Entry
from msda_dist.data.building.readers.names import (
    commonest_spellings,
    loose_key,
    name_key,
    natural_order,
)
from msda_dist.errors import nearest

_MOST_NAMED = 8
_MOST_COMPARED = 2000


def class_names(entries: list[Entry], first: Sequence[str]) -> tuple[str, ...]:
    """In label order: those of `first`, then the others alphabetically."""
    spellings = commonest_spellings(e.class_name for e in entries if e.class_name is not None)
    kept = {name_key(name): name for name in reversed(first)}
    others = (name for key, name in spellings.items() if key not in kept)
    return (
        *(name for name in first if kept[name_key(name)] == name),
        *sorted(others, key=natural_order),
    )


def class_notes(classes: Mapping[str, Collection[str]]) -> Iterator[str]:
    """From each domain's classes: near misses, and classes that no source would have."""
    labelled = {domain: set(own) for domain, own in classes.items() if own}
    owners = {
        name: [domain for domain in labelled if name in labelled[domain]]
        for name in sorted(set().union(*labelled.values()))
    }
    for one, other in _near_misses(owners):
        yield (
            f"'{one}' ({', '.join(owners[one])}) and '{other}' ({', '.join(owners[other])}) are "
            f"separate classes. If they are one, build with --rename '{one}={other}'."
        )
    for domain, own in labelled.items() if len(labelled) > 1 else ():
        lone = sorted(name for name in own if len(owners[name]) == 1)
        if len(lone) == len(own):
            yield (
                f"'{domain}' shares no class with another domain. Match its classes with --rename "
                f"OLD=NEW, or if it has no labels, build with --unlabelled '{domain}'."
            )
        elif lone:
            more = f" and {len(lone) - _MOST_NAMED} more" if len(lone) > _MOST_NAMED else ""
            yield (
                f"Only '{domain}' has {', '.join(lone[:_MOST_NAMED])}{more}. With it as the "
                "target no source has them, and their images count as errors."
            )


def _near_misses(owners: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """The rarer name first. A domain that has both tells them apart, unless only signs differ."""
    names = sorted(owners, key=lambda name: len(owners[name]))
    keys = {name: loose_key(name) for name in names}
    commonest = {key: name for name, key in keys.items() if key}
    numbers = {name: re.findall(r"\d+", name) for name in names}
    for place, name in enumerate(names):
        match: str | None = commonest.get(keys[name], name)
        if match == name and len(names) <= _MOST_COMPARED:
            own = set(owners[name])
            apart = (n for n in names[place + 1 :] if own.isdisjoint(owners[n]))
            match = nearest(name, (n for n in apart if numbers[n] == numbers[name]), cutoff=0.8)
        if match and match != name:
            yield name, match

"""Cleaning the entries before a build: one spelling per domain, no repeats, no doubtful labels."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msda_dist.data.names import commonest_spellings, name_key
from msda_dist.data.sources.classes import rename_classes
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.data.sources.labels import check_single_labels, doubts, tidy_labels
from msda_dist.data.sources.layout_checks import check_folders, misplaced_classes
from msda_dist.errors import InputError, UnknownName, unknown


def normalise(
    entries: list[Entry],
    context: ReadContext,
    built: Mapping[str, Collection[str]],
    unlabelled: Collection[str],
    renames: Mapping[str, str],
) -> list[Entry]:
    """`built` has the classes of each domain that the shards hold already."""
    check_folders(entries, context)
    spellings = commonest_spellings(entry.domain for entry in entries)
    for name in unlabelled:
        if name_key(name) not in spellings:
            raise UnknownName("--unlabelled", unknown("domain", name, sorted(spellings.values())))
    spellings |= {key: name for name in built if (key := name_key(name)) in spellings}
    for entry in entries:
        entry.domain = spellings[name_key(entry.domain)]
    renamed = {name_key(name.rpartition("/")[2]) for name in renames} | {*map(name_key, renames)}
    old_classes = sorted({name for own in built.values() for name in own})
    declared = {spellings[name_key(name)] for name in unlabelled}
    written = (e for e in entries if e.domain not in declared and e.domain not in context.by_folder)
    check_single_labels(written, context.kept | renamed | {*map(name_key, old_classes)})
    context.notes += tidy_labels(entries, context.kept | renamed, old_classes)
    rename_classes(entries, renames)

    without_labels = set(declared)
    classes = {name: set(map(name_key, own)) for name, own in built.items()}
    classes |= {name: set() for name in spellings.values()}
    for entry in entries:
        if entry.class_name is not None and entry.domain not in without_labels:
            classes[entry.domain].add(name_key(entry.class_name))
    _check_domains_are_not_classes(context.by_folder - without_labels, classes)
    undeclared = {name: keys for name, keys in classes.items() if name not in declared}
    context.notes += misplaced_classes(undeclared, context)
    without_labels |= _without_real_classes(classes, context)
    for entry in entries:
        if entry.domain in without_labels:
            entry.class_name = None
    context.notes += doubts(entries, declared)
    _check_groups(entries, context)
    return _without_repeats(entries, context)


def _check_domains_are_not_classes(domains: set[str], classes: dict[str, set[str]]) -> None:
    known = set().union(*classes.values())
    flat = sorted(name for name in domains & classes.keys() if not classes[name])
    suspects = [name for name in flat if not known or name_key(name) in known]
    if len(suspects) > 1:
        raise InputError(
            f"The folders {', '.join(suspects[:3])}{', …' if suspects[3:] else ''} look like "
            "classes, not domains. For one domain add --domain NAME; for several, give the folder "
            "above it, which holds <domain>/<class>/<image>."
        )


def _without_real_classes(classes: dict[str, set[str]], context: ReadContext) -> set[str]:
    """Find the domains whose subfolders are probably not classes.

    Those are the ones that share no folder with another domain's classes, while some other domain
    looks more like a labelled one.
    """

    def soundness(name: str) -> int:
        if any(classes[name] & theirs for other, theirs in classes.items() if other != name):
            return 2
        return int(len(classes[name]) > 1 and name not in context.irregular)

    scores = {name: soundness(name) for name in classes if classes[name]}
    best = max(scores.values(), default=0)
    doubtful = {name for name in context.by_folder if scores.get(name, best) < best}
    for name in sorted(doubtful):
        context.notes.append(
            f"Read '{name}' as unlabelled: none of its folders, such as '{min(classes[name])}', "
            "is a class of another domain. If they are classes, match them with --rename OLD=NEW."
        )
    return doubtful


def _check_groups(entries: list[Entry], context: ReadContext) -> None:
    splits_of_group: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        if entry.group is not None:
            first = splits_of_group[entry.group].setdefault(entry.domain, entry.split)
            if first != entry.split:
                raise InputError(
                    f"The group '{entry.group}' of '{entry.domain}' is in both {first} and "
                    f"{entry.split} ({entry.original}). Put all of its images in one split."
                )
    if shared := sorted(group for group, splits in splits_of_group.items() if len(splits) > 1):
        context.notes.append(
            f"{len(shared):,} group(s) are in several domains, such as '{shared[0]}'. A score on "
            "one of those domains is too high if the model trained on the same group in another."
        )


def _without_repeats(entries: list[Entry], context: ReadContext) -> list[Entry]:
    kept: dict[tuple[str, str, str], Entry] = {}
    for entry in entries:
        first = kept.setdefault((entry.domain, entry.split, entry.path), entry)
        if first is entry:
            continue
        if first.original != entry.original:  # Two sources use one name for different files.
            entry.path = f"{entry.path} ({len(kept)})"
            kept[entry.domain, entry.split, entry.path] = entry
        elif name_key(first.class_name or "") != name_key(entry.class_name or ""):
            raise InputError(
                f"{entry.original} is listed as '{first.class_name or ''}' and as "
                f"'{entry.class_name or ''}'. Keep one."
            )
    if repeats := len(entries) - len(kept):
        context.notes.append(f"{repeats:,} image(s) were listed again, and are stored once.")
    return list(kept.values())

"""Cleaning the entries before a build: one spelling per domain, no repeats, no doubtful labels."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msda_dist.data.building import layout_checks
from msda_dist.data.building.classes import rename_classes
from msda_dist.data.building.labels import check_single_labels, label_warnings, tidy_labels
from msda_dist.data.names import commonest_spellings, name_key
from msda_dist.data.sources.reader import Entry, Found, check_same_label
from msda_dist.errors import InputError, UnknownName, unknown


def normalise(
    found: Found,
    built: Mapping[str, Collection[str]],
    unlabelled: Collection[str],
    renames: Mapping[str, str],
    kept_labels: frozenset[str],
) -> tuple[list[Entry], list[str]]:
    """Return the entries to store, and notes. `built` has the classes of the existing domains."""
    entries, by_folder = found.entries, layout_checks.folder_layouts(found.layouts)
    layout_checks.check_file_names([entry for entry in entries if entry.domain in by_folder])
    spellings = commonest_spellings(entry.domain for entry in entries)
    for name in unlabelled:
        if name_key(name) not in spellings:
            raise UnknownName("--unlabelled", unknown("domain", name, sorted(spellings.values())))
    spellings |= {key: name for name in built if (key := name_key(name)) in spellings}
    for entry in entries:
        entry.domain = spellings[name_key(entry.domain)]
    declared = {spellings[name_key(name)] for name in unlabelled}

    renamed = {name_key(name.rpartition("/")[2]) for name in renames} | {*map(name_key, renames)}
    old_classes = sorted({name for names in built.values() for name in names})
    written = (e for e in entries if e.domain not in declared and e.domain not in by_folder)
    check_single_labels(written, kept_labels | renamed | {*map(name_key, old_classes)})
    notes = tidy_labels(entries, kept_labels | renamed, old_classes)
    rename_classes(entries, renames)

    classes = {domain: set(map(name_key, names)) for domain, names in built.items()}
    classes |= {domain: set() for domain in spellings.values()}
    for entry in entries:
        if entry.class_name is not None and entry.domain not in declared:
            classes[entry.domain].add(name_key(entry.class_name))
    layout_checks.check_domains_are_not_classes(by_folder.keys() - declared, classes)
    undeclared = {domain: keys for domain, keys in classes.items() if domain not in declared}
    notes += layout_checks.misplaced_class_notes(undeclared, by_folder)
    doubtful = layout_checks.domains_without_real_classes(classes, found.layouts)
    notes += [
        f"Read '{name}' as unlabelled: none of its folders, such as '{min(classes[name])}', "
        "is a class of another domain. If they are classes, match them with --rename OLD=NEW."
        for name in doubtful
    ]
    for entry in entries:
        if entry.domain in declared or entry.domain in doubtful:
            entry.class_name = None
    notes += label_warnings(entries, declared)

    if shared := _groups_in_several_domains(entries):
        notes.append(
            f"{len(shared):,} group(s) are in several domains, such as '{shared[0]}'. A score on "
            "one of those domains is too high if the model trained on the same group in another."
        )
    unique = _without_repeats(entries)
    if repeats := len(entries) - len(unique):
        notes.append(f"{repeats:,} image(s) were listed again, and are stored once.")
    return unique, notes


def _groups_in_several_domains(entries: list[Entry]) -> list[str]:
    """A group in two splits of one domain is refused."""
    group_splits: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        if entry.group is not None:
            first = group_splits[entry.group].setdefault(entry.domain, entry.split)
            if first != entry.split:
                raise InputError(
                    f"The group '{entry.group}' of '{entry.domain}' is in both {first} and "
                    f"{entry.split} ({entry.original}). Put all of its images in one split."
                )
    return sorted(group for group, splits in group_splits.items() if len(splits) > 1)


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    kept: dict[tuple[str, str, str], Entry] = {}
    for entry in entries:
        first = kept.setdefault((entry.domain, entry.split, entry.path), entry)
        if first is entry:
            continue
        if first.original != entry.original:  # Two sources use one name for different files.
            entry.path = f"{entry.path} ({len(kept)})"
            kept[entry.domain, entry.split, entry.path] = entry
        else:
            check_same_label(entry.original, first, entry)
    return list(kept.values())

"""Labels that are not what they seem: placeholders, lists, numbers spelt twice, and dummies."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from msda_dist.data.names import is_placeholder, name_key, whole_number
from msda_dist.data.sources.reader import Entry
from msda_dist.errors import InputError

_MIN_IMAGES, _MIN_CLASSES_LIKE_IDS = 4, 20
_MIN_COMBINED_SHARE = 0.2


def check_single_labels(entries: Iterable[Entry], kept: Collection[str]) -> None:
    """Refuse labels that list several, such as `dent|chip`, where `dent` is a label too.

    Names also hold spaces and commas, as `baseball bat` does. So with those every part must be a
    label, and a fifth of all labels must be made that way.
    """
    examples = {name_key(entry.class_name): entry for entry in entries if entry.class_name}

    def are_labels(label: str, separators: str) -> list[bool]:
        parts = [part.strip() for part in re.split(separators, label) if part.strip()]
        return [part in examples for part in parts] if len(parts) > 1 else [False]

    loose = sorted(label for label in examples if label not in kept)
    listing = [n for n in loose if any(are_labels(n, "[|;\n]")) or re.fullmatch(r"\[.+,.+\]", n)]
    joined = [n for n in loose if all(are_labels(n, "[,+/&]")) or all(are_labels(n, " "))]
    if several := listing or (joined if len(joined) >= _MIN_COMBINED_SHARE * len(examples) else []):
        entry = examples[several[0]]
        raise InputError(
            f"{entry.original} has several labels, {entry.class_name!r}, and we take one. Cells "
            f"hold several labels in {len(several):,} combination(s). Keep one label in each, or "
            "make a combination a class of its own with --keep-label NAME."
        )


def tidy_labels(entries: list[Entry], kept: Collection[str], built: Collection[str]) -> list[str]:
    """Clear placeholders, merge the spellings of a number, and return notes on both.

    `kept` has the keys of labels to leave alone, and `built` the classes of existing shards.
    """
    counts = Counter(entry.class_name for entry in entries if entry.class_name is not None)
    settled = {*kept, *map(name_key, built)}
    loose = [name for name in counts if name_key(name) not in settled]
    new: dict[str | None, str | None] = {
        name: None for name in loose if is_placeholder(name) or whole_number(name) == -1
    }
    notes = []
    if dropped := sorted(map(str, new)):
        notes.append(
            f"{sum(map(counts.__getitem__, dropped)):,} image(s) labelled {_quoted(dropped)} are "
            "read as unlabelled. If such a name is a class, give --keep-label NAME."
        )
    spellings = defaultdict(list)
    for name in dict.fromkeys([*built, *counts]):
        if name not in new and name_key(name) not in kept and whole_number(name) is not None:
            spellings[whole_number(name)].append(name)
    for names in spellings.values():
        first = min(names, key=lambda name: (name not in built, len(name), name))
        merged = {name: first for name in names if name != first and name in loose}
        new |= merged.items()
        if merged:
            notes.append(
                f"The labels {_quoted([first, *merged])} are read as one class, '{first}'. To "
                "keep one apart, give --keep-label NAME."
            )
    for entry in entries:
        entry.class_name = new.get(entry.class_name, entry.class_name)
    return notes


def label_warnings(entries: list[Entry], declared: Collection[str]) -> Iterator[str]:
    """Warn of labels that cannot be meant. `declared` domains are unlabelled on purpose."""
    classes: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        classes[entry.domain].update([entry.class_name] if entry.class_name else [])
    for domain, counts in sorted(classes.items()):
        if len(counts) == 1 and counts.total() >= _MIN_IMAGES:
            yield (
                f"All {counts.total():,} labelled images of '{domain}' are in one class, "
                f"'{min(counts)}'. If that is a dummy, give --unlabelled '{domain}'."
            )
        elif len(counts) >= _MIN_CLASSES_LIKE_IDS and len(counts) > 0.9 * counts.total():
            yield (
                f"Nearly every image of '{domain}' has a class of its own, such as "
                f"'{min(counts)}'. Check that its labels are not names or ids."
            )
    bare = sorted(name for name in classes.keys() - declared if not classes[name])
    if len(bare) > 1:
        yield (
            f"{_quoted(bare)} have no labels. Any that is meant as a source needs a folder for "
            "each class, or a table. For the others, --unlabelled DOMAIN ends this warning."
        )


def _quoted(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)

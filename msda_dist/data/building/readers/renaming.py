"""Renaming and merging classes: `OLD=NEW`, or `DOMAIN/OLD=NEW` for one domain."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from msda_dist.data.building.readers.entries import Entry
from msda_dist.data.building.readers.file_refs import DiskFile
from msda_dist.data.building.readers.names import label_text, name_key
from msda_dist.data.building.readers.resolve_paths import read_text
from msda_dist.errors import InputError, unknown


def read_renames(words: Sequence[str]) -> dict[str, str]:
    """Each word is a pair, or a YAML or JSON file that maps old names to new ones."""
    renames = {}
    for word in words:
        if "=" in word:
            old, _, new = word.partition("=")
            renames[old] = new
            continue
        try:
            pairs = yaml.load(read_text(DiskFile(Path(), word)), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            pairs = None
        if not isinstance(pairs, dict) or not all(isinstance(new, str) for new in pairs.values()):
            raise InputError(f"{word} is not a mapping. Write a line `old: new` for each class.")
        renames |= pairs
    return renames


def rename_classes(entries: list[Entry], renames: Mapping[str, str]) -> None:
    """All at once, so two names can be swapped. An empty new name takes the label away."""
    new_names = {name_key(old): label_text(new) for old, new in renames.items()}
    present = {(entry.domain, entry.class_name) for entry in entries if entry.class_name}
    choices = {name for _, name in present} | {f"{domain}/{name}" for domain, name in present}
    for old in renames:
        if name_key(old) not in map(name_key, choices):
            alike = sorted(each for each in choices if ("/" in each) == ("/" in old))
            raise InputError("--rename: " + unknown("class", old, alike))
    for entry in entries if renames else ():
        if entry.class_name is not None:
            general = new_names.get(name_key(entry.class_name), entry.class_name)
            own = name_key(f"{entry.domain}/{entry.class_name}")
            entry.class_name = new_names.get(own, general)

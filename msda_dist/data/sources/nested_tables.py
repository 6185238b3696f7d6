"""Tables that lie among a domain's images, as Hugging Face's and Roboflow's do.

Such a table takes the place of the folders below its own. Those above still give the domain and
the split.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from msda_dist.data.libraries import MissingLibrary
from msda_dist.data.names import clean_name, domain_and_split, loose_key, name_key
from msda_dist.data.sources.file_refs import FileRef, is_image
from msda_dist.data.sources.grids import TABLE_SUFFIXES
from msda_dist.data.sources.layouts import NestedFile, with_folders
from msda_dist.data.sources.reader import (
    Entry,
    Found,
    LabelFile,
    Layout,
    ReadOptions,
    check_same_label,
)
from msda_dist.data.sources.resolve_paths import id_key, missing_images_error
from msda_dist.data.sources.table_entries import read_entries
from msda_dist.data.sources.tables import Table, open_tables, unknown_columns
from msda_dist.errors import InputError

PREDICTION_COLUMNS = re.compile(
    r"path,class,confidence(,class_\d+,confidence_\d+)*(,status)?(,familiarity)?"
    r"(,best_guess)?(,p:.*)?",
    re.DOTALL,
)
_OUR_CONFIDENCE = re.compile(r"([01]\.\d{6})?")
_ANY_CLASS = "\0"
"""The folder in which a table's images seem to lie, until they have their labels."""


class _Match(NamedTuple):
    """A table's row, and the image that it names."""

    image: FileRef
    stated: Entry
    states_split: bool
    table_folders: tuple[str, ...]


def image_tables(file: FileRef, options: ReadOptions) -> tuple[list[Table], Found]:
    """Return the file's tables that describe images, and the reason if it gives no labels."""
    try:
        tables = open_tables(file, options.columns)
    except MissingLibrary:
        raise
    except InputError as error:
        return [], _rejected(file, error)
    header = tables[0].header
    if "label" not in options.columns and PREDICTION_COLUMNS.fullmatch(",".join(header)):
        _, (_, _, confidence, *_) = next(tables[0].cells(), (0, ["", "", ""]))
        if _OUR_CONFIDENCE.fullmatch(confidence):  # Nobody has edited the file.
            return [], Found()
        problem = (
            f"{file} has the columns of `msda predict`, and predictions are not labels. If it "
            "does hold labels, give --label-column class."
        )
        return [], _rejected(file, InputError(problem))
    if not any(table.has_labels for table in tables):
        return tables, _rejected(file, unknown_columns(file, header))
    return tables, Found()


def read_with_tables(
    files: Sequence[FileRef],
    read_folders: Callable[[list[NestedFile], bool], Found],
    options: ReadOptions,
) -> Found:
    """`read_folders` is also told whether a table at the top makes the images one domain."""
    images = with_folders(file for file in files if is_image(file.name))
    found = Found()
    if not images:
        return found
    matches: dict[FileRef, _Match] = {}
    covered: set[tuple[str, ...]] = set()
    others = (file for file in files if not is_image(file.name))
    for above, file in with_folders(file for file in others if file.suffix in TABLE_SUFFIXES):
        table_matches, outcome = _match_rows(file, above, images, options)
        found.add(outcome)
        for match in table_matches:
            covered.add(above)
            first = matches.setdefault(match.image, match)
            check_same_label(match.image, first.stated, match.stated)

    below_table: dict[FileRef, str] = {}
    for position, (folders, image) in enumerate(images if covered else ()):
        tops = (folders[:n] for n in range(len(folders), -1, -1) if folders[:n] in covered)
        top = matches[image].table_folders if image in matches else next(tops, None)
        if top is not None:
            images[position] = (*top, _ANY_CLASS), image
            below_table[image] = "".join(f"{folder}/" for folder in folders[len(top) :])
    found.add(read_folders(images, () in covered))

    entries = [entry for entry in found.entries if entry.original in below_table]
    found.layouts += [Layout(domain, False) for domain in {entry.domain for entry in entries}]
    for entry in entries:
        entry.path = entry.path.replace(f"{_ANY_CLASS}/", below_table[entry.original])
        entry.class_name = None
        if row := matches.get(entry.original):
            entry.class_name, entry.group = row.stated.class_name, row.stated.group
            entry.domain = row.stated.domain or entry.domain
            entry.split = row.stated.split if row.states_split else entry.split
    if unnamed := [entry.original for entry in entries if entry.original not in matches]:
        found.notes.append(
            f"{len(unnamed):,} image(s), such as {unnamed[0]}, are not in the table beside them, "
            "and so have no label."
        )
    return found


def _rejected(file: FileRef, problem: InputError) -> Found:
    return Found(label_files={file.place: LabelFile("their labels were not used", problem)})


def _match_rows(
    file: FileRef, above: tuple[str, ...], images: list[NestedFile], options: ReadOptions
) -> tuple[list[_Match], Found]:
    """Find each row's image. No match is returned if the table adds nothing to the folders."""
    tables, outcome = image_tables(file, options)
    tables = [table for table in tables if table.has_labels]
    if not tables:
        return [], outcome
    by_id: dict[str, list[NestedFile]] = defaultdict(list)
    for folders, image in images:
        if folders[: len(above)] == above:
            by_id[id_key(posixpath.basename(image.name))].append((folders[len(above) :], image))
    _, split_in_name = domain_and_split(file.path.stem)
    matches, missing, labels_and_folders = [], [], set()
    for table in tables:
        rows = read_entries(table, options)
        outcome.add(replace(rows, entries=[]))
        states_split = "split" in table.positions or bool(split_in_name)
        for entry in rows.entries:
            if best := _best_match(entry.path, by_id[id_key(posixpath.basename(entry.path))], file):
                matches.append(_Match(best[1], entry, states_split, above))
                labels_and_folders.add((entry.class_name or "", best[0]))
            else:
                missing.append(entry.path)
    if not matches:
        present = (image for _, image in images)
        outcome.add(_rejected(file, missing_images_error(file, missing[0], present)))
        return [], outcome
    outcome.missing += [(path, file) for path in missing]
    return [] if _repeats_the_folders(labels_and_folders) else matches, outcome


def _repeats_the_folders(pairs: set[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether each label is a folder of its image, or is a number that stands for one."""
    if all(loose_key(label) in map(loose_key, folders) for label, folders in pairs):
        return True
    labels, folders = map(set, zip(*pairs, strict=True))
    return len(labels) == len(folders) == len(pairs) > 1 and all(map(str.isdecimal, labels))


def _best_match(path: str, alike: list[NestedFile], table: FileRef) -> NestedFile | None:
    """Of the images with the id of `path`, return the one whose path ends most like it."""
    wanted = name_key(clean_name(path)).split("/")[::-1]

    def likeness(image: NestedFile) -> tuple[int, bool, int]:
        parts = name_key(clean_name(image[1].name)).split("/")[::-1]
        folders = len(posixpath.commonprefix([parts[1:], wanted[1:]]))
        return folders, parts[0] == wanted[0], -len(image[0])

    ranked = sorted(alike, key=likeness, reverse=True)
    if len(ranked) > 1 and likeness(ranked[0]) == likeness(ranked[1]):
        raise InputError(
            f"'{path}' in {table} could be {ranked[0][1]} or {ranked[1][1]}. Write its whole path."
        )
    return ranked[0] if ranked else None

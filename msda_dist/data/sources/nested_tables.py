"""Tables that lie among a domain's images, as Hugging Face's and Roboflow's do.

Such a table takes the place of the folders below its own. Those above still give the domain and
the split.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from msda_dist.data.libraries import MissingLibrary
from msda_dist.data.names import clean_name, domain_and_split, loose_key, name_key
from msda_dist.data.sources import grids
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.data.sources.file_refs import FileRef, is_image
from msda_dist.data.sources.folders import NestedFile, with_folders
from msda_dist.data.sources.resolve_paths import id_key, images_not_there
from msda_dist.data.sources.table_entries import entries_of
from msda_dist.data.sources.tables import Row, Table, open_tables, unknown_columns
from msda_dist.errors import InputError

PREDICTION_COLUMNS = re.compile(
    r"path,class,confidence(,class_\d+,confidence_\d+)*(,status)?(,familiarity)?"
)
_OUR_CONFIDENCE = re.compile(r"([01]\.\d{6})?")
_ANY_CLASS = "\0"
"""The folder in which a table's images seem to lie, until they have their labels."""


def labelled_tables(file: FileRef, context: ReadContext) -> list[Table]:
    """The file's tables, if it has any that describe images. If not, the account says why."""
    try:
        tables = open_tables(file, context.columns)
    except MissingLibrary:
        raise
    except InputError as error:
        context.leave(file, error)
        return []
    header = ",".join(tables[0].header)
    if "label" not in context.columns and PREDICTION_COLUMNS.fullmatch(header):
        _, cells = next(tables[0].cells(), (0, [""] * 3))
        if not _OUR_CONFIDENCE.fullmatch(cells[2]):  # It was typed, or saved again.
            problem = (
                f"{file} has the columns of `msda predict`, and predictions are not labels. If it "
                "does hold labels, give --label-column class."
            )
            context.leave(file, InputError(problem))
        return []
    if not any(table.has_labels for table in tables):
        context.leave(file, unknown_columns(file, tables[0].header))
    return tables


def read_with_tables(
    files: Sequence[FileRef],
    read: Callable[[list[NestedFile], bool], list[Entry]],
    context: ReadContext,
) -> list[Entry]:
    """`read` interprets folders. It is told whether a table at the top makes them one domain."""
    images = with_folders(file for file in files if is_image(file.name))
    if not images:
        return []
    listed: dict[FileRef, tuple[tuple[str, ...], Row, Entry]] = {}
    covered: dict[tuple[str, ...], None] = {}
    for above, file in with_folders(f for f in files if grids.suffix_of(f) in grids.SUFFIXES):
        tables = [table for table in labelled_tables(file, context) if table.has_labels]
        if tables and (named := _named(tables, above, images, context)):
            covered[above] = None
            for image, row, entry in named:
                _, _, first = listed.setdefault(image, (above, row, entry))
                if name_key(first.class_name or "") != name_key(entry.class_name or ""):
                    raise InputError(
                        f"{image} is listed as '{first.class_name or ''}' and as "
                        f"'{entry.class_name or ''}'. Keep one."
                    )
    below: dict[FileRef, str] = {}
    for position, (folders, image) in enumerate(images if covered else ()):
        tops = (folders[:n] for n in range(len(folders), -1, -1) if folders[:n] in covered)
        if (top := listed[image][0] if image in listed else next(tops, None)) is not None:
            images[position] = (*top, _ANY_CLASS), image
            below[image] = "".join(f"{folder}/" for folder in folders[len(top) :])
    entries = read(images, () in covered)
    _label(entries, listed, below, context)
    return entries


def _label(
    entries: list[Entry],
    listed: dict[FileRef, tuple[tuple[str, ...], Row, Entry]],
    below: dict[FileRef, str],
    context: ReadContext,
) -> None:
    unnamed = []
    for entry in (each for each in entries if each.original in below):
        entry.path = entry.path.replace(f"{_ANY_CLASS}/", below[entry.original])
        entry.class_name = None
        context.by_folder.discard(entry.domain)
        if entry.original not in listed:
            unnamed.append(entry.original)
            continue
        _, row, stated = listed[entry.original]
        entry.class_name, entry.group = stated.class_name, stated.group
        entry.domain = stated.domain or entry.domain
        stem = posixpath.splitext(posixpath.basename(stated.original.name))[0]
        if "split" in row or domain_and_split(stem)[1]:
            entry.split = stated.split
    if unnamed:
        context.notes.append(
            f"{len(unnamed):,} image(s), such as {unnamed[0]}, are not in the table beside them, "
            "and so have no label."
        )


def _named(
    tables: list[Table], above: tuple[str, ...], images: list[NestedFile], context: ReadContext
) -> list[tuple[FileRef, Row, Entry]]:
    """Each row's image. The list is empty if the table adds nothing to the folders."""
    by_id: dict[str, list[NestedFile]] = defaultdict(list)
    for folders, image in images:
        if folders[: len(above)] == above:
            by_id[id_key(posixpath.basename(image.name))].append((folders[len(above) :], image))
    file, named, missing, pairs = tables[0].file, [], [], set()
    for row, entry in (pair for table in tables for pair in entries_of(table, context)):
        if found := _find(entry.path, by_id[id_key(posixpath.basename(entry.path))], file):
            named.append((found[1], row, entry))
            pairs.add((entry.class_name or "", found[0]))
        else:
            missing.append(entry.path)
    if not named:
        context.leave(file, images_not_there(file, missing[0], (i for _, i in images)))
        return []
    for path in missing:
        context.account.pass_over(path, f"named in {file}, but not there")
    return [] if _folders_say_as_much(pairs) else named


def _folders_say_as_much(pairs: set[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether each label is a folder of its image, or is a number that stands for one."""
    if all(loose_key(label) in map(loose_key, folders) for label, folders in pairs):
        return True
    labels, folders = map(set, zip(*pairs, strict=True))
    return len(labels) == len(folders) == len(pairs) > 1 and all(map(str.isdecimal, labels))


def _find(path: str, alike: list[NestedFile], table: FileRef) -> NestedFile | None:
    """Among the images with a path's id, the one whose own path ends most like it."""
    wanted = name_key(clean_name(path)).split("/")[::-1]

    def likeness(image: NestedFile) -> tuple[int, bool, int]:
        own = name_key(clean_name(image[1].name)).split("/")[::-1]
        folders = len(posixpath.commonprefix([own[1:], wanted[1:]]))
        return folders, own[0] == wanted[0], -len(image[0])

    ranked = sorted(alike, key=likeness, reverse=True)
    if len(ranked) > 1 and likeness(ranked[0]) == likeness(ranked[1]):
        raise InputError(
            f"'{path}' in {table} could be {ranked[0][1]} or {ranked[1][1]}. Write its whole path."
        )
    return ranked[0] if ranked else None

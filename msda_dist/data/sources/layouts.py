"""Reading an image's domain, split and class from `<domain>/[<split>/][<class>/]<image>`."""

from collections import defaultdict
from collections.abc import Iterable

from msda_dist.data.names import SPLITS, clean_name, is_placeholder
from msda_dist.data.sources.file_refs import FileRef
from msda_dist.data.sources.reader import Entry, Found, Layout, ReadOptions
from msda_dist.errors import InputError

NestedFile = tuple[tuple[str, ...], FileRef]
"""A file, with those of the folders above it that have not been interpreted yet."""


def with_folders(files: Iterable[FileRef]) -> list[NestedFile]:
    shared: dict[str, tuple[str, ...]] = {"": ()}
    found = []
    for file in files:
        above = file.name.rpartition("/")[0]
        if above not in shared:
            shared[above] = tuple(clean_name(above).split("/"))
        found.append((shared[above], file))
    return found


def as_domains(files: list[NestedFile], name: str, options: ReadOptions) -> Found:
    """Read the top folders as domains. Images with no folders are one domain, called `name`."""
    if options.domain or not any(folders for folders, _ in files):
        return as_domain(files, options.domain or name)
    files = _below_wrappers(files)
    depths = {len(folders) for folders, _ in files}
    # Reorder <split>/<domain>/<class>. With less depth, `train` and `test` are themselves domains.
    if _top_folders(files) <= SPLITS.keys() and min(depths) > 1 and max(depths) > 2:
        files = [((folders[1], folders[0], *folders[2:]), file) for folders, file in files]
    domains: dict[str, list[NestedFile]] = defaultdict(list)
    for folders, file in files:
        domains[folders[0] if folders else ""].append((folders[1:], file))
    strays = domains.pop("", None)
    found = Found.joined(as_domain(members, domain) for domain, members in domains.items())
    if strays:
        found.notes.append(
            f"Left out {len(strays):,} image(s) beside the domain folders, such as "
            f"{strays[0][1]}. If the whole folder is one domain, add --domain NAME."
        )
    return found


def as_archive(files: list[NestedFile], name: str, options: ReadOptions) -> Found:
    """An archive holds domain folders, or is itself one domain, called `name`."""
    files = files if options.domain else _below_wrappers(files)
    tops, depth = _top_folders(files), _depth(files)
    holds_classes = depth == 1 and len(tops) > 1
    if holds_classes or (depth < 3 and (tops == {"images"} or tops <= SPLITS.keys())):
        return as_domain(files, options.domain or name)
    return as_domains(files, name, options)


def as_domain(files: list[NestedFile], domain: str) -> Found:
    """Read one domain. The first folder that is neither a wrapper nor a split is the class."""
    while _has_wrapper(files) and _depth(files) > 1:
        files = _one_level_down(files)
    level = _split_level(files, domain)
    entries, classes_above, is_regular = [], defaultdict(set), True
    for folders, file in files:
        path = "/".join((domain, *folders, clean_name(file.name.rpartition("/")[2])))
        split = "train"
        if level is not None and folders and folders[level].lower() in SPLITS:
            split = SPLITS[folders[level].lower()]
            folders = folders[:level] + folders[level + 1 :]
        entries.append(Entry(file, domain, split, folders[0] if folders else None, path))
        is_regular &= len(folders) == 1
        if len(folders) > 1:
            classes_above[folders[1]].add(folders[0])
    recurring = sorted(name for name, classes in classes_above.items() if len(classes) > 1)
    return Found(entries, layouts=[Layout(domain, True, is_regular, recurring)])


def _split_level(files: list[NestedFile], domain: str) -> int | None:
    """Return which level of the folders names the split, or None if none does."""
    tops = {top for top in _top_folders(files) if top and not is_placeholder(top)}
    splits = tops & SPLITS.keys()
    # A lone folder `train` directly above the images is a class: the vehicle.
    if tops and tops == splits and (tops != {"train"} or _depth(files) > 1):
        return 0
    if len(splits) > 1:
        raise InputError(
            f"'{domain}' has the folder '{min(tops - splits)}' beside its splits "
            f"({', '.join(sorted(splits))}). Move it into one of them, or out of the domain."
        )
    if all(len(folders) == 2 and folders[1].lower() in SPLITS for folders, _ in files):
        return 1
    return None


def _below_wrappers(files: list[NestedFile]) -> list[NestedFile]:
    """Drop folders that only wrap all the domains, as an archive's top folder does."""
    while _has_wrapper(files) and _depth(files) > 2:
        below = _one_level_down(files)
        if _top_folders(below) <= {"images", *SPLITS} and _depth(below) < 3:
            break
        files = below
    return files


def _has_wrapper(files: list[NestedFile]) -> bool:
    tops = _top_folders(files)
    return len(tops) == 1 and not tops <= SPLITS.keys()


def _one_level_down(files: list[NestedFile]) -> list[NestedFile]:
    return [(folders[1:], file) for folders, file in files]


def _top_folders(files: list[NestedFile]) -> set[str]:
    return {folders[0].lower() if folders else "" for folders, _ in files}


def _depth(files: list[NestedFile]) -> int:
    return max((len(folders) for folders, _ in files), default=0)

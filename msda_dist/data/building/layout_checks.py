"""Checking that the folders which were read as domains and classes really are those."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msda_dist.data.names import name_key
from msda_dist.data.sources.reader import Entry, Layout
from msda_dist.errors import InputError

_DERIVED = r"(mask|seg|segmentation|gt|ground.?truth|annotation|overlay|thumb|thumbnail|preview)s?"
_DERIVED_FOLDER = re.compile(rf"{_DERIVED}|labels")
_DERIVED_NAME = re.compile(rf"[-_. ]{_DERIVED}([-_]?\d+)?$|^{_DERIVED}[-_]")
_IMAGE_FOLDERS = "images", "image", "imgs", "img"
_UNDECODED = re.compile("[\udc80-\udcff].*/")


Classes = Mapping[str, set[str]]
"""The keys of each domain's classes."""


def folder_layouts(layouts: Sequence[Layout]) -> dict[str, Layout]:
    """Return the domains whose labels are folders. Of several sources, the last one decides."""
    latest = {layout.domain: layout for layout in layouts}
    return {domain: layout for domain, layout in latest.items() if layout.labels_are_folders}


def check_file_names(entries: list[Entry]) -> None:
    """Refuse masks, thumbnails and undecodable folders among `entries` that folders label."""
    _refuse_derived_images(entries)
    for entry in entries:
        if "?" in f"{entry.domain}{entry.class_name}" and _UNDECODED.search(entry.original.name):
            raise InputError(
                f"The folders of {entry.original} have names that are not in the encoding UTF-8, "
                "so two of them could pass for one. Rename them, by hand or with `convmv`."
            )


def _refuse_derived_images(entries: list[Entry]) -> None:
    """An image is a mask or a thumbnail if it is named as one, and its original is there too."""
    originals, derived = {}, []
    for entry in entries:
        *folders, stem = entry.original.name.lower().rpartition(".")[0].split("/")
        kept = [each for each in folders if not _DERIVED_FOLDER.fullmatch(each)]
        plain = _DERIVED_NAME.sub("", stem)
        key = entry.original.container, *(f for f in kept if f not in _IMAGE_FOLDERS), plain
        if kept == folders and plain == stem:
            originals[key] = entry.original
        else:
            derived.append((key, entry.original))
    if pairs := [(file, originals[key]) for key, file in derived if key in originals]:
        raise InputError(
            f"{len(pairs):,} file(s) are named as masks or thumbnails of others, such as "
            f"{pairs[0][0]} of {pairs[0][1]}. They would be taken for photographs. Move them out, "
            "or name the images to read in a table with the columns path, domain and label."
        )


def check_domains_are_not_classes(domains: set[str], classes: Classes) -> None:
    known = set().union(*classes.values())
    flat = sorted(name for name in domains & classes.keys() if not classes[name])
    suspects = [name for name in flat if not known or name_key(name) in known]
    if len(suspects) > 1:
        raise InputError(
            f"The folders {', '.join(suspects[:3])}{', …' if suspects[3:] else ''} look like "
            "classes, not domains. For one domain add --domain NAME; for several, give the folder "
            "above it, which holds <domain>/<class>/<image>."
        )


def domains_without_real_classes(classes: Classes, layouts: Sequence[Layout]) -> list[str]:
    """Find the domains whose subfolders are probably not classes.

    Those are the ones that share no folder with another domain's classes, while some other domain
    looks more like a labelled one.
    """
    irregular = {layout.domain for layout in layouts if not layout.is_regular}

    def plausibility(name: str) -> int:
        if any(classes[name] & theirs for other, theirs in classes.items() if other != name):
            return 2
        return int(len(classes[name]) > 1 and name not in irregular)

    scores = {name: plausibility(name) for name in classes if classes[name]}
    best = max(scores.values(), default=0)
    return sorted(name for name in folder_layouts(layouts) if scores.get(name, best) < best)


def misplaced_class_notes(classes: Classes, by_folder: Mapping[str, Layout]) -> Iterator[str]:
    known = set().union(*classes.values())
    for domain in sorted(by_folder.keys() & classes.keys()):
        inner = by_folder[domain].recurring
        if len(inner) > 1:
            yield (
                f"The folders '{inner[0]}' and '{inner[1]}' of '{domain}' recur below the folders "
                f"that were read as its classes, such as '{min(classes[domain], default='')}'. If "
                "they are the classes, move them up to <domain>/<class>/."
            )
        elif not classes[domain] and name_key(domain) in known:
            yield (
                f"'{domain}' was read as an unlabelled domain, and is also a class. If it holds "
                "that class's images, move it into a domain's folder."
            )

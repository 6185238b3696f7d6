"""Signs that a folder's layout is not what it was read as."""

import re
from collections.abc import Iterator, Mapping

from msda_dist.data.names import name_key
from msda_dist.data.sources.entries import Entry, ReadContext
from msda_dist.errors import InputError

_DERIVED = r"(mask|seg|segmentation|gt|ground.?truth|annotation|overlay|thumb|thumbnail|preview)s?"
_DERIVED_FOLDER = re.compile(rf"{_DERIVED}|labels")
_DERIVED_NAME = re.compile(rf"[-_. ]{_DERIVED}([-_]?\d+)?$|^{_DERIVED}[-_]")
_IMAGE_FOLDERS = "images", "image", "imgs", "img"
_UNDECODED = re.compile("[\udc80-\udcff].*/")


def check_folders(entries: list[Entry], context: ReadContext) -> None:
    by_folder = [entry for entry in entries if entry.domain in context.by_folder]
    _refuse_derived_images(by_folder)
    for entry in by_folder:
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


def misplaced_classes(classes: Mapping[str, set[str]], context: ReadContext) -> Iterator[str]:
    """`classes` has the keys of each domain's classes. Those declared unlabelled are left out."""
    known = set().union(*classes.values())
    for domain in sorted(context.by_folder & classes.keys()):
        inner = context.below_classes.get(domain, [])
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

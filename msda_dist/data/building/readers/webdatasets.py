"""Reading other programs' WebDataset tars. Members may be in any order. None is unpickled."""

import json
from collections.abc import Sequence

from msda_dist.data.building.readers.entries import Entry
from msda_dist.data.building.readers.file_refs import FileRef, is_image
from msda_dist.data.building.readers.resolve_paths import read_text
from msda_dist.data.names import clean_name, label_text
from msda_dist.errors import InputError

_LABEL_SUFFIXES = ("cls", "cls2", "class", "label")


def from_webdataset(files: Sequence[FileRef], domain: str, split: str) -> list[Entry] | None:
    """Return None if no image has a label beside it, as in a tar of plain folders."""
    by_name = {file.name: file for file in files}
    images = [file for file in files if is_image(file.name)]
    stems = {image.name.rpartition(".")[0] for image in images}
    owners: dict[FileRef, FileRef] = {}
    entries = []
    for image in images:
        label = None
        if sidecar := _sidecar(image.name, by_name, stems):
            label = _label(sidecar)
            if label is not None and owners.setdefault(sidecar, image) is not image:
                raise InputError(
                    f"{owners[sidecar]} and {image.name} are one sample, and we take one image per "
                    "sample. Pack the shards again with only the image to classify."
                )
        path = clean_name(f"{image.container.name}/{image.name}")
        entries.append(Entry(image, domain, split, label, path))
    return entries if owners else None


def _sidecar(image: str, by_name: dict[str, FileRef], stems: set[str]) -> FileRef | None:
    """The longest key wins, so `a.1.jpg` takes `a.1.cls`, and `a.rgb.jpg` takes `a.cls`."""
    key = image.rpartition(".")[0]
    while True:
        for suffix in (*_LABEL_SUFFIXES, "json"):
            if f"{key}.{suffix}" in by_name:
                return by_name[f"{key}.{suffix}"]
        key, _, dropped = key.rpartition(".")
        if not key or "/" in dropped or key in stems:
            return None


def _label(sidecar: FileRef) -> str | None:
    label = read_text(sidecar)
    if sidecar.name.endswith(".json"):
        try:
            fields = json.loads(label)
        except (ValueError, RecursionError):
            raise InputError(f"{sidecar} is not valid JSON. Mend it, or remove it.") from None
        fields = fields if isinstance(fields, dict) else {}
        values = (fields.get(key) for key in _LABEL_SUFFIXES)
        label = next((str(value) for value in values if isinstance(value, int | str)), "")
    return None if label.strip() == "-1" else label_text(label)

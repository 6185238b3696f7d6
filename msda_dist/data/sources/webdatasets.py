"""Reading other programs' WebDataset tars. Members may be in any order. None is unpickled."""

import json
from collections.abc import Iterator, Sequence

from msda_dist.data.names import clean_name, label_text
from msda_dist.data.sources.file_refs import FileRef, is_image
from msda_dist.data.sources.reader import Entry, Found, LabelFile
from msda_dist.errors import InputError

_LABEL_FIELDS = "cls", "cls2", "class", "label", "class_name", "category", "target"
_SIDECAR_FIELDS = *_LABEL_FIELDS, "json"


def read_webdataset(files: Sequence[FileRef], domain: str, split: str) -> Found | None:
    """Return None if no image has a label beside it, as in a tar of plain folders."""
    images = [file for file in files if is_image(file.name)]
    stems = {image.name.rpartition(".")[0] for image in images}
    by_key = _sidecars(files, stems)
    owners: dict[FileRef, FileRef] = {}
    entries = []
    for image in images:
        sidecar = next(filter(None, map(by_key.get, _keys(image.name, stems))), None)
        label = _label(sidecar) if sidecar else None
        if sidecar and label and owners.setdefault(sidecar, image) is not image:
            raise InputError(
                f"{owners[sidecar]} and {image.name} are one sample, and we take one image per "
                "sample. Pack the shards again with only the image to classify."
            )
        path = clean_name(f"{image.container.name}/{image.name}")
        entries.append(Entry(image, domain, split, label, path))
    label_files = {sidecar.place: LabelFile() for sidecar in owners}
    return Found(entries, label_files=label_files) if owners else None


def _sidecars(files: Sequence[FileRef], stems: set[str]) -> dict[str, FileRef]:
    """The file with the label of each key, such as `a.cls`, `a.output.cls` or `a.label.txt`."""
    ranked = []
    for file in files:
        *before, last = file.name.rpartition("/")[2].lower().split(".")
        field = before[-1] if last == "txt" and len(before) > 1 else last
        if before and field in _SIDECAR_FIELDS:
            for dropped, key in enumerate(_keys(file.name, stems, is_image=False)):
                ranked.append((dropped, _SIDECAR_FIELDS.index(field), key, file))
    ranked.sort(key=lambda each: each[:2], reverse=True)
    return {key: file for _, _, key, file in ranked}


def _keys(name: str, stems: set[str], is_image: bool = True) -> Iterator[str]:
    """Yield a member's possible sample keys, the longest first, up to another image's key.

    So `a.1.jpg` takes `a.1.cls`, and `a.rgb.jpg` takes `a.cls` unless there is an `a.jpg`.
    """
    yield (key := name.rpartition(".")[0])
    while is_image or key not in stems:
        key, _, dropped = key.rpartition(".")
        if not key or "/" in dropped or (key in stems if is_image else dropped.isdecimal()):
            return
        yield key


def _label(sidecar: FileRef) -> str | None:
    label = sidecar.read_text()
    if sidecar.name.endswith(".json"):
        try:
            fields = json.loads(label)
        except (ValueError, RecursionError):
            raise InputError(f"{sidecar} is not valid JSON. Mend it, or remove it.") from None
        fields = fields if isinstance(fields, dict) else {}
        values = [fields.get(key) for key in _LABEL_FIELDS]
        label = next((str(value) for value in values if isinstance(value, int | str)), "")
        if not label and any(isinstance(value, list) and len(value) > 1 for value in values):
            raise InputError(f"{sidecar} has several labels, and we take one. Keep one.")
    return label_text(label)

"""All the labels that the user has given: in the sample's table, and in any other file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msda_dist.adapting.folder import LABELS, SAMPLE
from msda_dist.adapting.sample import Sample
from msda_dist.data.loading.label_files import read_labels
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.errors import InputError


def gather_labels(
    sample: Sample,
    classes: Sequence[str],
    file: Path | None,
    source: Path,
    warn: Callable[[str], None],
) -> dict[int, int]:
    """Each label by the target's row. An image of no class gets `len(classes)`.

    A file's labels are kept, and it is read again while it exists. They come before the sample's,
    until the user changes that image's label there.
    """
    out, images, names = sample.out, sample.images, [*classes, OTHER]
    starts = out.path, source, *(source / name for name in images.domains), Path()
    gone: list[str] = []

    def read(path: Path, is_earlier: bool = False) -> dict[str, str]:
        def absent(written: str) -> bool:
            is_gone = sample.is_gone(written) or (is_earlier and not images.with_path(written))
            gone.extend([written] * is_gone)
            return is_gone

        labels = read_labels(path, images, names, starts, absent)
        return {str(images.contents[row]): names[label] for row, label in labels.items()}

    labels = read(out / SAMPLE) if (out / SAMPLE).exists() else {}
    in_sample, files = dict(labels), (out.read(LABELS) or {}).get("files", {})
    given = str(file.resolve()) if file else None
    for name, kept in files.items():
        if name != given and Path(name).is_file():
            kept["labels"] = read(Path(name), is_earlier=True)
    if file and not (found := read(file)):
        raise InputError(f"{file} has no labels. Fill in its column `label`.")
    if file and file.resolve() != (out / SAMPLE).resolve():
        files.pop(given, None)
        files[given] = {"labels": found, "sample_then": in_sample}
    for kept in files.values():
        for content, name in kept["labels"].items():
            if in_sample.get(content) in (None, kept["sample_then"].get(content)):
                labels[content] = name
    if files:
        out.write(LABELS, {"files": files})

    rows = {str(content): row for row, content in reversed(list(enumerate(images.contents)))}
    usable = {
        rows[c]: names.index(name) for c, name in labels.items() if c in rows and name in names
    }
    if count := len(gone) + len(labels) - len(usable):
        warn(f"{count:,} label(s) are kept but not used: their image or their class has gone.")
    return usable

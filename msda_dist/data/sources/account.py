"""Accounting for every file that a command came across: what it read, and what it passed over."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from msda_dist.data.sources.file_refs import IN_THE_CLOUD, FileRef, is_archive, is_image, stands_for
from msda_dist.data.sources.listing import is_hidden, is_recycled
from msda_dist.data.sources.reader import Found

_CONVERTERS = {
    ("DICOM", "`dcmj2pnm +on2 IN OUT.png`, from DCMTK"): ".dcm .dicom .ima",
    ("a camera's raw format", "`dcraw -T IN`"): ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .raw",
    ("a microscope's format", "`bfconvert IN OUT.tif`"): ".czi .nd2 .lif .svs .ndpi .mrxs .lsm",
    ("a volume", "`med2image`, a slice at a time"): ".nii .nii.gz .nrrd .mha .mhd",
    ("an array", "a script that writes each image"): ".npy .npz .h5 .hdf5 .mat .fits",
    ("a video", "`ffmpeg -i IN %05d.png`"): ".mp4 .avi .mov .mkv .webm",
    ("this format", "`magick IN OUT.png`"): ".jxl .psd .svg .pdf .eps .tga .exr .hdr .pcx .ico",
}
_UNSUPPORTED = {
    suffix: f"we do not read {what}. Convert with {how}"
    for (what, how), suffixes in _CONVERTERS.items()
    for suffix in suffixes.split()
}
_LABEL_FILES = ".csv .tsv .txt .lst .list .json .jsonl .parquet .xlsx .xls .ods .xml .cls"
_DOCUMENTS = "readme", "license", "licence", "copying", "thumbs", "desktop"
_HIDDEN, _RECYCLED = "hidden or system", "recycle bins and snapshots"
_DOCUMENT = "neither images nor labels"
UNNEEDED_LIST = "lists that this benchmark's protocol does not need"
_HARMLESS = _HIDDEN, _RECYCLED, _DOCUMENT, UNNEEDED_LIST


@dataclass
class Account:
    images: Counter[str] = field(default_factory=Counter)
    """How many images were read, by suffix."""
    label_files: int = 0
    _passed_over: Counter[tuple[str, str]] = field(default_factory=Counter)
    _examples: dict[tuple[str, str], str] = field(default_factory=dict)

    def read(self, file: FileRef | str, count: int = 1) -> None:
        self.images[_suffix(str(file))] += count

    def pass_over(self, file: FileRef | str, reason: str | None = None) -> None:
        """Without a `reason`, the file's name gives one."""
        name = file if isinstance(file, str) else file.name
        reason = reason or _reason(name)
        key = reason, "" if reason in _HARMLESS else _suffix(name)
        self._passed_over[key] += 1
        self._examples.setdefault(key, str(file))

    def fail(self, file: FileRef | str, error: str) -> None:
        """Take back an image that was counted as read, and turned out to be unreadable."""
        self.read(file, -1)
        self.pass_over(file, _UNSUPPORTED.get(_suffix(str(file))) or f"unreadable ({error})")

    def summary(self) -> str:
        kinds = ", ".join(f"{n:,} {suffix}" for suffix, n in (+self.images).most_common())
        text = f"Read {self.images.total():,} image(s)" + (f" ({kinds})" if kinds else "")
        text += f" and {self.label_files:,} label file(s)." if self.label_files else "."
        return " ".join([text, *self._lines(harmless=True)])

    def warnings(self) -> list[str]:
        return list(self._lines(harmless=False))

    def _lines(self, harmless: bool) -> Iterator[str]:
        for (reason, suffix), count in self._passed_over.most_common():
            if (reason in _HARMLESS) == harmless:
                noun = "file(s) or folder(s)" if reason in (_HIDDEN, _RECYCLED) else "file(s)"
                files = " ".join(filter(None, (f"{count:,}", suffix, noun)))
                yield f"Passed over {files}, such as {self._examples[reason, suffix]}: {reason}."


def account_for(found: Found) -> Account:
    """Count what a build found. A listed file that gave no entry and no label was passed over."""
    account = Account(label_files=sum(not each.skip_reason for each in found.label_files.values()))
    images = {entry.original.place: entry.original for entry in found.entries}
    for image in images.values():
        account.read(image)
    for path, table in found.missing:
        account.pass_over(path, f"named in {table}, but not there")
    containers = {listing.container for listing in found.listings}
    containers |= {image.container for image in images.values()}
    used = images.keys() | map(os.path.abspath, containers)
    listed = (file for each in found.listings for file in (*each.skipped, *each.files))
    for place, file in {file.place: file for file in listed}.items():
        label_file = found.label_files.get(place)
        if place not in used and (label_file is None or label_file.skip_reason):
            account.pass_over(file, label_file.skip_reason if label_file else None)
    return account


def _suffix(name: str) -> str:
    name = name.rpartition("/")[2].lower()
    return ".nii.gz" if name.endswith(".nii.gz") else PurePosixPath(name).suffix or "suffixless"


def _reason(name: str) -> str:
    if is_recycled(name):
        return _RECYCLED
    if stands_for(name.rpartition("/")[2]):
        return IN_THE_CLOUD
    if is_hidden(name):
        return _HIDDEN
    if is_image(name):
        return "no domain's folder or label file takes them in"
    if is_archive(name):
        return "archives that are unpacked beside them, or lie among images, are not opened"
    if name.rpartition("/")[2].lower().startswith(_DOCUMENTS) or _suffix(name) == ".md":
        return _DOCUMENT
    if _suffix(name) in _LABEL_FILES.split():
        return "any labels in them were not used"
    return _UNSUPPORTED.get(_suffix(name), "not the suffix of an image that we read")

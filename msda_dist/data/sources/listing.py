"""Listing the files in a user's folder, zip or tar, with hidden and system files set apart."""

import gzip
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msda_dist.data.sources.file_refs import (
    DiskFile,
    FileRef,
    TarMember,
    ZipMember,
    is_image,
    opened_zip,
    stand_in_cause,
    stands_for,
)
from msda_dist.errors import InputError

MAX_DEPTH = 100
_RECYCLE_BINS = frozenset(
    {"$recycle.bin", "#recycle", "@recycle", "@recyclebin", "network trash folder"}
    | {"#snapshot", "~snapshot", "@recently-snapshot"}
)
_SYSTEM_FOLDERS = _RECYCLE_BINS | {
    *("__macosx", "system volume information", "lost+found", "temporary items"),
    *("@eadir", "@tmp", "@transcode", "@__thumb"),
}
_HIDDEN_PREFIXES = ".", "~$"
_UTF_8_FLAG = 0x800


class Listing(NamedTuple):
    container: Path
    files: Sequence[FileRef]
    skipped: Sequence[FileRef] = ()

    def only_images(self) -> "Listing":
        images = [file for file in self.files if is_image(file.name)]
        others = [file for file in self.files if not is_image(file.name)]
        return Listing(self.container, images, [*self.skipped, *others])


def is_hidden(path: str) -> bool:
    names = path.lower().split("/")
    return any(name.startswith(_HIDDEN_PREFIXES) or name in _SYSTEM_FOLDERS for name in names)


def is_recycled(path: str) -> bool:
    return not _RECYCLE_BINS.isdisjoint(path.lower().split("/"))


def list_folder(folder: Path, skip: Path | None = None) -> Listing:
    files, hidden = [], []
    for file in walk_folder(folder, skip):
        if is_hidden(file.name):
            hidden.append(file)
        else:
            files.append(file)
    return Listing(folder, files, hidden)


def walk_folder(folder: Path, skip: Path | None = None) -> Iterator[FileRef]:
    """Yield every file below `folder` but outside `skip`, in sorted order, following links.

    A hidden folder is yielded in place of its files.
    A cloud drive's placeholder is listed as the file that it stands for, which cannot be read.
    """

    def walk(prefix: str, above: frozenset[Path | None]) -> Iterator[FileRef]:
        _check_depth(folder, prefix)
        here = (folder / prefix).resolve()
        if here in above:
            return
        with os.scandir(here) as found:
            listed = ((entry.name, entry.is_dir()) for entry in found)
            names = {(n if is_folder else stands_for(n) or n, is_folder) for n, is_folder in listed}
        for name, is_folder in sorted(names):
            if is_folder and not is_hidden(name):
                yield from walk(f"{prefix}{name}/", above | {here})
            else:
                yield DiskFile(folder, prefix + name)

    return walk("", frozenset({skip and skip.resolve()}))


def list_archive(path: Path, scratch: Path, encoding: str | None = None) -> Listing:
    """A compressed tar cannot be read at random, so it is first expanded into `scratch`.

    `encoding` is that of the names, if they are not UTF-8.
    """
    if cause := stand_in_cause(path):
        raise InputError(f"Cannot read {path}: {cause}.")
    is_zip = path.suffix.lower() == ".zip"
    try:
        listed = list(
            _zip_members(path, encoding) if is_zip else _tar_members(path, scratch, encoding)
        )
    except (
        zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, lzma.LZMAError, zlib.error,
        EOFError, UnicodeDecodeError, NotImplementedError,
    ):  # fmt: skip
        raise InputError(f"{path} is not a whole archive. Copy or download it again.") from None
    files, hidden = dict[str, FileRef](), []
    for file in listed:
        _check_depth(path, file.name)
        if is_hidden(file.name):
            hidden.append(file)
        elif files.setdefault(file.name, file) is not file:
            raise InputError(f"{path} holds {file.name} twice. Pack it again, with unique names.")
    return Listing(path, [files[name] for name in sorted(files)], hidden)


def _check_depth(container: Path, name: str) -> None:
    if name.count("/") > MAX_DEPTH:
        raise InputError(
            f"{container}/{name[:60]}… has folders more than {MAX_DEPTH} deep, which is the limit. "
            "Move the images up, or remove the folder."
        )


def _zip_members(path: Path, encoding: str | None) -> Iterator[FileRef]:
    """macOS and Linux write UTF-8 without the flag that says so, and zipfile then takes cp437."""
    opened_zip.cache_clear()
    members = opened_zip(path, os.getpid()).infolist()
    unflagged = {
        member.filename: member.filename.encode("cp437")
        for member in members
        # From Python 3.12, `filename` comes from the Unicode field of a member that has one.
        if not member.flag_bits & _UTF_8_FLAG and member.filename == member.orig_filename
    }
    names = _decode_names(path, unflagged, encoding)
    for member in members:
        name = names.get(member.filename, member.filename)
        if not name.endswith(("/", "\\")):
            yield ZipMember(path, _tidy(name), member.filename)


def _decode_names(archive: Path, names: dict[str, bytes], encoding: str | None) -> dict[str, str]:
    for codec in filter(None, ("utf-8", encoding)):
        try:
            return {key: name.decode(codec) for key, name in names.items()}
        except LookupError:
            raise InputError(
                f"--name-encoding: '{codec}' is unknown. Give one like cp850."
            ) from None
        except UnicodeDecodeError as error:
            example = error.object
    raise InputError(
        f"The names in {archive} are not in the encoding {encoding or 'UTF-8'}, such as "
        f"'{example.decode('ascii', 'backslashreplace')}'. Give theirs with --name-encoding: "
        f"Windows uses cp850 in western Europe and cp437 in the US (here "
        f"'{example.decode('cp850')}'), cp866 for Cyrillic, cp932 for Japanese and gbk for Chinese."
    )


def _tar_members(path: Path, scratch: Path, encoding: str | None) -> Iterator[FileRef]:
    plain = path if path.suffix.lower() == ".tar" else _expand(path, scratch)
    with (
        plain.open("rb") as file,
        tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive,
    ):
        members = archive.getmembers()
        # tarfile stops silently at a cut between members, and at a damaged header.
        if os.pread(file.fileno(), tarfile.BLOCKSIZE, archive.offset) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError
    written = (name for member in members for name in (member.name, member.linkname))
    raw = {name: name.encode(errors="surrogateescape") for name in written}
    names = _decode_names(path, raw, encoding)
    by_name = {_tidy(names[member.name]): member for member in members}
    for member in members:
        name, content = _tidy(names[member.name]), member
        if member.islnk() or member.issym():
            beside = posixpath.dirname(name) if member.issym() else ""
            content = by_name.get(_tidy(posixpath.join(beside, names[member.linkname])), member)
        if not content.isdir():
            yield TarMember(path, name, plain, content.offset_data, content.size)


def _expand(path: Path, scratch: Path) -> Path:
    with (
        tarfile.open(path) as archive,
        tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy,
    ):
        archive.fileobj.seek(0)
        shutil.copyfileobj(archive.fileobj, copy)  # type: ignore[type-var, arg-type]
    return Path(copy.name)


def _tidy(member: str) -> str:
    return posixpath.normpath("/" + member.replace("\\", "/")).lstrip("/")

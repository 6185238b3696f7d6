"""Finding the images that `predict` and `drift` are given."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msda_dist.data.sources.account import Account
from msda_dist.data.sources.file_refs import DiskFile, FileRef, is_archive, is_image
from msda_dist.data.sources.listing import in_archive, in_folder


def find_images(
    paths: Sequence[Path], scratch: Path, name_encoding: str | None = None
) -> tuple[list[FileRef], Account]:
    """Return every image in `paths`, and an account of the files that were seen."""
    images, account = [], Account()
    for path in paths:
        found: Iterable[FileRef] = [DiskFile(path.parent, path.name)]
        if is_many := path.is_dir():
            found = in_folder(path, hidden=account.pass_over)
        elif is_many := is_archive(path.name) and path.exists():
            found = in_archive(path, scratch, account.pass_over, name_encoding)
        for file in found:
            if is_many and not is_image(file.name):
                account.pass_over(file)
            else:
                account.read(file)
                images.append(file)
    return images, account

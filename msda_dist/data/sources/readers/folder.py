"""A folder of `<domain>/<class>/<image>`, with any tables and archives that lie in it."""

from msda_dist.data.images import UnreadableImage
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import clean_name, name_key
from msda_dist.data.sources.file_refs import FileRef, MemoryFile, archive_stem, is_image
from msda_dist.data.sources.grids import DELIMITED
from msda_dist.data.sources.layouts import NestedFile, as_domains, with_folders
from msda_dist.data.sources.listing import Listing, list_folder
from msda_dist.data.sources.nested_tables import image_tables, read_with_tables
from msda_dist.data.sources.reader import Found, ReadOptions, SourceReader
from msda_dist.data.sources.readers import table
from msda_dist.data.sources.readers.path_list import LIST_SUFFIXES, sniff_list
from msda_dist.data.sources.registry import container_reader
from msda_dist.errors import InputError


class FolderReader(SourceReader):
    description = "a folder"
    order = 1

    def accepts(self, file: FileRef, options: ReadOptions) -> bool:
        return file.path.is_dir()

    def list_images(self, file: FileRef, options: ReadOptions) -> Listing:
        return list_folder(file.path).only_images()

    def read(self, file: FileRef, options: ReadOptions) -> Found:
        folder = file.path
        listing = list_folder(folder, options.out)
        files = listing.files
        if (folder / MANIFEST).exists() and any(each.suffix == ".idx" for each in files):
            raise InputError(f"{folder} holds shards already. Train on it with data.root={folder}.")
        images = with_folders(each for each in files if is_image(each.name))
        others = with_folders(each for each in files if not is_image(each.name))
        at_top = [each for above, each in others if not above]
        found = _top_level_label_files(at_top, bool(images), options)
        found.listings.append(listing)
        if found.deferred:
            if images:
                names = ", ".join(each.name for each in found.deferred)
                found.notes.append(
                    f"Read only the images named in {names}. To read the {len(images):,} of "
                    f"{folder} by their folders, move those files away."
                )
            return found

        name = clean_name(folder.resolve().name)
        found.add(
            read_with_tables(files, lambda nested, _: as_domains(nested, name, options), options)
        )
        found.add(_parquet_files(others, images, options))
        unpacked = {name_key(entry.domain) for entry in found.entries}
        found.add(_containers(others, images, unpacked, options))
        return found


def _top_level_label_files(files: list[FileRef], has_images: bool, options: ReadOptions) -> Found:
    """Defer the lists and tables that are read in place of the folders, if there are any.

    Lists without labels take that place only beside others, or in a folder with no images.
    """
    found, replace_folders = Found(), not has_images
    for file in files:
        if file.suffix in DELIMITED + LIST_SUFFIXES:
            try:  # A wrong encoding must not hide a label file. Reading the file reports it.
                text = file.read().decode("utf-8-sig", errors="replace")
            except UnreadableImage:
                continue
            probe: FileRef = MemoryFile(file.container, file.name, text.encode())
        else:
            text, probe = "", file
        if table.READER.accepts(probe, options):
            tables, outcome = image_tables(probe, options)
            found.add(outcome)
            if tables:
                found.deferred.append(file)
                replace_folders = True
        elif lines := sniff_list(text):
            found.deferred.append(file)
            replace_folders |= any(line.label for line in lines)
    if not replace_folders:
        found.deferred.clear()
    return found


def _parquet_files(
    files: list[NestedFile], images: list[NestedFile], options: ReadOptions
) -> Found:
    """Read the Parquet files that have no image beside or below them, and so hold the images."""
    with_images = {above[:depth] for above, _ in images for depth in range(len(above) + 1)}
    found = Found()
    for above, file in files:
        if file.suffix == ".parquet" and above not in with_images:
            tables, outcome = image_tables(file, options)
            found.add(table.READER.read(file, options) if tables else outcome)
    return found


def _containers(
    files: list[NestedFile], images: list[NestedFile], unpacked: set[str], options: ReadOptions
) -> Found:
    """Read archives and the like, unless they lie among images or their domains are `unpacked`."""
    with_images = {above[0] for above, _ in images if above}
    found = Found()
    for above, file in files:
        top = above[0] if above else clean_name(archive_stem(file.name))
        if top not in with_images and (reader := container_reader(file, options)):
            found.add(reader.read(file, options))
    if not options.domain:
        found.entries = [entry for entry in found.entries if name_key(entry.domain) not in unpacked]
    return found


READER = FolderReader()

"""A zip or a tar, which holds folders of images or WebDataset samples."""

from msda_dist.data.names import SPLITS, clean_name, domain_and_split, is_numbered
from msda_dist.data.sources import layouts
from msda_dist.data.sources.file_refs import FileRef, archive_stem, is_archive, shard_stem
from msda_dist.data.sources.listing import Listing, list_archive
from msda_dist.data.sources.nested_tables import read_with_tables
from msda_dist.data.sources.reader import Found, ReadOptions, SourceReader
from msda_dist.data.sources.webdatasets import read_webdataset


class ArchiveReader(SourceReader):
    description = "a zip, a tar"
    order = 2

    def accepts(self, file: FileRef, options: ReadOptions) -> bool:
        return is_archive(file.name)

    def list_images(self, file: FileRef, options: ReadOptions) -> Listing:
        return list_archive(file.path, options.scratch, options.name_encoding).only_images()

    def read(self, file: FileRef, options: ReadOptions) -> Found:
        """The domain and the split come from the folders above the archive, or else its name."""
        path, above = file.path, clean_name(file.name).split("/")[:-1]
        listing = list_archive(path, options.scratch, options.name_encoding)
        stem, is_tar = clean_name(archive_stem(path.name)), file.suffix != ".zip"
        name, split = domain_and_split(shard_stem(path, stem) if is_tar else stem)
        split = next((SPLITS[each.lower()] for each in above if each.lower() in SPLITS), split)
        domain_folder = next((each for each in above if each.lower() not in SPLITS), None)
        domain = options.domain or domain_folder or name or path.resolve().parent.name

        def read_folders(images: list[layouts.NestedFile], is_one_domain: bool) -> Found:
            if domain_folder or is_one_domain:
                return layouts.as_domain(images, domain)
            return layouts.as_archive(images, domain, options)

        found = read_webdataset(listing.files, domain, split or "train") if is_tar else None
        if found is None:
            found = read_with_tables(listing.files, read_folders, options)
            is_one_of_several = domain_folder or split or name != stem
            for entry in found.entries:
                if split and entry.domain == domain and entry.split == "train":
                    entry.split = split
                # Other archives of the domain may repeat this one's file names.
                if is_one_of_several or (is_numbered(stem) and entry.domain != stem):
                    entry.path = clean_name(f"{file.name}/{entry.original.name}")
        found.listings.append(listing)
        if not (domain_folder or split or options.domain):
            domains = dict.fromkeys(entry.domain for entry in found.entries)
            found.archive_domains += [(each, path) for each in domains]
        return found


READER = ArchiveReader()

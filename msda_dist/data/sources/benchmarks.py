"""Reading a copy of a benchmark as it is distributed, and comparing it with the official one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from msda_dist.data.manifest import Domain
from msda_dist.data.names import SPLITS, clean_name, domain_and_split, loose_key
from msda_dist.data.sources.account import UNNEEDED_LIST
from msda_dist.data.sources.descriptions import Benchmark, benchmarks
from msda_dist.data.sources.file_refs import (
    DiskFile,
    FileRef,
    archive_stem,
    disk_file,
    is_archive,
    is_image,
)
from msda_dist.data.sources.listing import list_archive, list_folder
from msda_dist.data.sources.matlab import from_matlab
from msda_dist.data.sources.reader import Entry, Found, LabelFile, ReadOptions
from msda_dist.data.sources.readers.path_list import Line, parse_list
from msda_dist.errors import InputError


class BenchmarkCopy:
    """A user's copy of a benchmark. Its images and lists are found however deep they lie.

    `--benchmark` chooses this in place of the registry's readers, because all the SOURCEs together
    make one copy. The result is `found`.
    """

    def __init__(self, benchmark: Benchmark, sources: Sequence[Path], options: ReadOptions) -> None:
        self.benchmark, self.found, self._options = benchmark, Found(), options
        self._images: dict[str, dict[tuple[str, str, str], FileRef]] = defaultdict(dict)
        """The images are keyed by domain, and then by split folder, class folder and file name."""
        self._lists_and_arrays: list[FileRef] = []
        self._parse_folder = cache(self._parse_folder_uncached)
        self._listed_classes: dict[int, str] = {}
        self._official = {loose_key(name): name for name in benchmark.classes}
        self._official |= {loose_key(old): new for old, new in benchmark.class_spellings.items()}
        for source in sources:
            files: Sequence[FileRef] = [disk_file(source)]
            if source.is_dir():
                self.found.listings.append(list_folder(source, options.out))
                files = self.found.listings[-1].files
            self._collect(files, source.resolve().name)
        by_domain = {name: list(self._entries(name)) for name in benchmark.domains}
        if not any(by_domain.values()):
            raise InputError(
                f"{', '.join(map(str, sources))} is not a copy of {benchmark.title}: it has none "
                f"of {', '.join(by_domain)}. Give the folder that holds them, or run `msda shards "
                f"download {benchmark.name}`."
            )
        if absent := [name for name, entries in by_domain.items() if not entries]:
            self.found.notes.append(
                f"This copy of {benchmark.title} lacks {', '.join(absent)}. Results with fewer "
                "sources are not comparable with published ones."
            )
        self._explain_unneeded_lists()
        self.found.entries = [entry for entries in by_domain.values() for entry in entries]

    def classes(self) -> tuple[str, ...]:
        """Return the classes in their official order."""
        return self.benchmark.classes or tuple(
            self._listed_classes[n] for n in sorted(self._listed_classes)
        )

    def deviations(self, domain: str, counts: Mapping[str, int]) -> tuple[str, ...]:
        """How a domain with `counts` readable images in its splits differs from the official."""
        benchmark, found = self.benchmark, []
        for split, official in benchmark.domains[domain].counts.items():
            have = sum(counts.values()) if split == "all" else counts.get(split, 0)
            unsplit = benchmark.protocol == "whole" and len(counts) == 1 and split != "all"
            if have != official and not unsplit:
                what = "images" if split == "all" else f"{split} images"
                found.append(f"{domain} has {have:,} {what}, and should have {official:,}")
        digest = hashlib.sha256("\n".join(self.classes()).encode()).hexdigest()
        if benchmark.classes_sha256 not in ("", digest):
            found.append(
                f"the lists give {len(self.classes())} classes, which are not the official "
                f"{benchmark.class_count} in their order"
            )
        return tuple(found)

    def annotate(self, name: str, domain: Domain) -> Domain:
        """Add the benchmark's name and protocol, and how this copy differs, to a built domain."""
        counts: dict[str, int] = {split: each.count for split, each in domain.splits.items()}
        update = {"protocol": self.benchmark.protocol, "benchmark": self.benchmark.name}
        return domain.model_copy(update={**update, "deviations": self.deviations(name, counts)})

    def _explain_unneeded_lists(self) -> None:
        """A domain's lists are worth a warning only if they lack one that its split needs."""
        benchmark = self.benchmark
        split_by_lists = set(filter(self._lists, benchmark.domains))
        for file in self._lists_and_arrays:
            domain = benchmark.domain_called(domain_and_split(Path(file.name).stem)[0])
            is_unneeded = domain in split_by_lists or (domain and benchmark.lists == "ignored")
            if is_unneeded and file.name.lower().endswith(".txt"):
                self.found.label_files.setdefault(file.place, LabelFile(UNNEEDED_LIST))

    def _collect(self, files: Sequence[FileRef], container: str) -> None:
        archives = []
        for file in files:
            above, _, name = f"{container}/{file.name}".rpartition("/")
            if is_image(name) and (parsed := self._parse_folder(above)):
                self._images[parsed[0]].setdefault((*parsed[1:], name), file)
            elif is_archive(name) and isinstance(file, DiskFile):
                archives.append(file.path)
            elif name.lower().endswith((".txt", ".mat")):
                self._lists_and_arrays.append(file)
        unpacked = set(self._images)
        for path in archives:
            stem = archive_stem(path.name)
            is_another_domain = not self.benchmark.domain_called(stem) and any(
                stem in other.domains for other in benchmarks().values()
            )
            if self.benchmark.domain_called(stem) not in unpacked and not is_another_domain:
                listing = list_archive(path, self._options.scratch, self._options.name_encoding)
                self.found.listings.append(listing)
                self._collect(listing.files, stem)

    def _parse_folder_uncached(self, folder: str) -> tuple[str, str, str] | None:
        """Return the domain, split and class of `…/<domain>/[images/][<split>/]<class>`."""
        *above, last = clean_name(folder).split("/")
        split = ""
        while above and (above[-1].lower() == "images" or above[-1].lower() in SPLITS):
            split = SPLITS.get(above.pop().lower(), split)
        domain = self.benchmark.domain_called(above[-1]) if above else None
        return (domain, split, last) if domain else None

    def _entries(self, domain: str) -> Iterator[Entry]:
        if arrays := list(self._from_matlab(domain)):
            yield from arrays
        elif not self._images[domain]:
            return
        elif lists := self._lists(domain):
            for split, file in lists.items():
                yield from self._listed(domain, split, file)
        elif self.benchmark.lists == "needed":
            raise InputError(
                f"Found no {domain}_train.txt or {domain}_test.txt of {self.benchmark.title}, and "
                "its folders hold images that the official lists leave out. Put the lists in "
                f"{self.benchmark.list_folder or 'splits'}/ beside the domains; `msda shards "
                f"download {self.benchmark.name}` says where they are."
            )
        else:
            yield from self._by_folder(domain)

    def _by_folder(self, domain: str) -> Iterator[Entry]:
        unknown_folders = set()
        for (split, folder, name), file in self._images[domain].items():
            if official := self._official.get(loose_key(folder.rpartition(".")[2])):
                path = "/".join(filter(None, (domain, split, official, clean_name(name))))
                yield Entry(file, domain, split or "train", official, path)
            else:
                unknown_folders.add(folder)
        if unknown_folders:
            self.found.notes.append(
                f"Left out {len(unknown_folders)} folder(s) of {domain} that are not classes of "
                f"{self.benchmark.title}, such as '{min(unknown_folders)}'."
            )

    def _lists(self, domain: str) -> dict[str, FileRef]:
        """Find each split's list. If the whole domain is scored, `test` only repeats the others."""
        benchmark = self.benchmark
        folders = {other.list_folder for other in benchmarks().values()}
        foreign = folders - {benchmark.list_folder, ""}
        found: dict[str, FileRef] = {}
        for file in self._lists_and_arrays if benchmark.lists != "ignored" else ():
            path = Path(archive_stem(str(file.container)), file.name).absolute()
            name, split = domain_and_split(path.stem)
            is_ours = benchmark.domain_called(name) == domain and path.parent.name not in foreign
            is_preferred = split not in found or path.parent.name == benchmark.list_folder
            if is_ours and split and is_preferred:
                found[split] = file
        if benchmark.protocol == "whole":
            return {s: found[s] for s in ("train", "val")} if {"train", "val"} <= set(found) else {}
        return found

    def _listed(self, domain: str, split: str, file: FileRef) -> Iterator[Entry]:
        lines, missing = parse_list(file), []
        self.found.label_files[file.place] = LabelFile()
        images = {key[1:]: image for key, image in self._images[domain].items()}
        for line in lines:
            name, label = PurePosixPath(line.path).name, self._class_of(line, file)
            if image := images.get((line.folder, name)):
                yield Entry(image, domain, split, label, f"{domain}/{line.folder}/{name}")
            else:
                missing.append(line.path)
        if len(missing) > 1 or len(missing) == len(lines):
            advice = self.benchmark.domains[domain].advice or f"Get it from {self.benchmark.page}."
            raise InputError(
                f"This is a wrong copy of {self.benchmark.title}'s {domain}: {len(missing):,} of "
                f"the {len(lines):,} files in {file} are missing, such as {missing[0]}. {advice}"
            )

    def _class_of(self, line: Line, file: FileRef) -> str:
        benchmark = self.benchmark
        if benchmark.classes:
            name = self._official.get(loose_key(line.folder))
        elif line.label and line.label.isdecimal() and int(line.label) < benchmark.class_count:
            name = self._listed_classes.setdefault(int(line.label), line.folder)
        else:
            name = None
        if name is None or (name != line.folder and not benchmark.classes):
            raise InputError(
                f"{file} is not a list of {benchmark.title}: '{line.path} {line.label or ''}' does "
                f"not fit its classes. `msda shards download {benchmark.name}` says where the "
                "official lists are."
            )
        return name

    def _from_matlab(self, domain: str) -> Iterator[Entry]:
        described = self.benchmark.domains[domain]
        files = {PurePosixPath(file.name).name.lower(): file for file in self._lists_and_arrays}
        for split, arrays in described.matlab.items():
            if file := files.get(arrays.file) or files.get(arrays.file.removeprefix(f"{domain}_")):
                self.found.label_files[file.place] = LabelFile()
                limit = described.counts.get(split)
                yield from from_matlab(file, arrays.images, arrays.labels, domain, split, limit)

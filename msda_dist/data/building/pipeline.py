"""Building a set of shards from a user's images, or adding domains to one."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from msda_dist.data.building.output import open_output
from msda_dist.data.building.partition import Partition
from msda_dist.data.building.pool import ParallelMap, worker_pool
from msda_dist.data.building.readers.benchmarks import BenchmarkCopy
from msda_dist.data.building.readers.classes import class_names, class_notes
from msda_dist.data.building.readers.descriptions import benchmark_called
from msda_dist.data.building.readers.entries import Entry, ReadContext
from msda_dist.data.building.readers.normalise import normalise
from msda_dist.data.building.readers.sources import read_sources
from msda_dist.data.building.writer import HEAVY_SHRINKING, write_shard
from msda_dist.data.manifest import FORMAT_VERSION, Domain, Manifest
from msda_dist.errors import InputError
from msda_dist.progress import ProgressBar, no_progress
from msda_dist.storage.files import PathLike, typed_path

DEFAULT_SIZE = 256
DEFAULT_SHARD_SAMPLES = 1000


@dataclass(frozen=True)
class BuildResult:
    manifest: Manifest
    added: list[str]
    """The domains that were not there before."""
    skipped: list[str]
    """Each unreadable file, with the reason."""
    notes: list[str]
    """Warnings about what the build assumed, and about what looks wrong."""


def build_shards(
    source: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    size: int | None = None,
    benchmark: str | None = None,
    domain: str | None = None,
    images: PathLike | None = None,
    unlabelled: Collection[str] = (),
    rename: Mapping[str, str] | None = None,
    shard_samples: int = DEFAULT_SHARD_SAMPLES,
    workers: int = 1,
    track: ProgressBar = no_progress,
) -> BuildResult:
    """The arguments are those of `msda shards build`."""
    sources = list(map(typed_path, [source] if isinstance(source, str | os.PathLike) else source))
    for path in [*sources, *([typed_path(images)] if images else [])]:
        if not path.exists():
            raise InputError(
                f"{path} does not exist. Give a folder, an archive, a list or a table."
            )
    description = benchmark_called(benchmark) if benchmark else None
    if description and (domain or images or rename):
        raise InputError("A benchmark has its own domains and classes. Give --benchmark alone.")
    if min(1 if size is None else size, shard_samples, workers) < 1:
        raise InputError("The size, the images per shard and the workers must be 1 or more.")

    with worker_pool(workers, track) as parallel_map, open_output(os.fspath(out)) as output:
        old = output.existing()
        if old and size not in (None, old.stored_size):
            raise InputError(
                f"{output} holds shards of --size {old.stored_size}. Leave --size out."
            )
        default_size = description.size if description else DEFAULT_SIZE
        size = old.stored_size if old else size or default_size
        shutil.rmtree(scratch := output.staging / ".expanded", ignore_errors=True)
        scratch.mkdir()
        context = ReadContext(scratch, output.path, domain, typed_path(images) if images else None)
        copy = BenchmarkCopy(description, sources, context) if description else None
        entries = copy.entries() if copy else read_sources(sources, context)
        built = {name: old.classes_of(name) for name in old.domains} if old else {}
        entries = normalise(entries, context, built, unlabelled, rename or {})
        known = old.classes if old else ()
        known += tuple(name for name in (copy.classes() if copy else ()) if name not in known)
        classes = class_names(entries, known)

        domains = {name: old.domains[name].with_classes(len(classes)) for name in built if old}
        partitions = _new_partitions(entries, domains, str(output), parallel_map)
        specs = {
            each: list(each.shard_specs(output.staging, classes, size, shard_samples))
            for each in partitions
        }
        receipts = iter(parallel_map(write_shard, list(chain(*specs.values())), "Writing shards"))
        for partition in partitions:
            done = [(spec, next(receipts)) for spec in specs[partition]]
            name, summary = partition.name, partition.summary(done, len(classes))
            domains[name] = copy.annotate(name, summary) if copy else summary
            if shrunk := sum(receipt.shrunk_heavily for _, receipt in done):
                context.notes.append(
                    f"{shrunk:,} image(s) of '{name}' were shrunk more than {HEAVY_SHRINKING} "
                    f"times, to {size} px. If small details tell the classes apart, raise --size "
                    "or crop the images."
                )
        manifest = Manifest(
            format_version=FORMAT_VERSION, stored_size=size, classes=classes, domains=domains
        )
        added = [partition.name for partition in partitions]
        output.publish(manifest, added, track)
    skipped = [line for partition in partitions for line in partition.skipped]
    return BuildResult(manifest, added, skipped, [*context.notes, *manifest_warnings(manifest)])


def manifest_warnings(manifest: Manifest) -> Iterator[str]:
    yield from manifest.deviations(manifest.domains)
    yield from class_notes({name: manifest.classes_of(name) for name in manifest.domains})


def _new_partitions(
    entries: list[Entry], built: dict[str, Domain], output: str, parallel_map: ParallelMap
) -> list[Partition]:
    by_domain = defaultdict(list)
    for entry in entries:
        by_domain[entry.domain].append(entry)
    partitions = [Partition(name, own, parallel_map) for name, own in sorted(by_domain.items())]
    for partition in partitions:
        if partition.name in built and built[partition.name].origin != partition.origin:
            raise InputError(
                f"{output} already holds shards of '{partition.name}', made from other images or "
                "labels. Runs may rely on them, so give the domain another name, or change --out."
            )
    return [partition for partition in partitions if partition.name not in built]

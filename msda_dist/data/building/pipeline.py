"""Building a set of shards from a user's images, or adding domains to one."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msda_dist.data.building.output import destination, publish
from msda_dist.data.building.partition import Cut
from msda_dist.data.building.pool import Work, worker_pool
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
class Built:
    manifest: Manifest
    added: list[str]
    """The domains that were not there before."""
    skipped: list[str]
    """Each unreadable file, with the reason."""
    notes: list[str]
    """What was assumed, and what looks wrong."""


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
) -> Built:
    """The arguments are those of `msda shards build`."""
    sources = list(map(typed_path, [source] if isinstance(source, str | os.PathLike) else source))
    for path in [*sources, *([typed_path(images)] if images else [])]:
        if not path.exists():
            raise InputError(
                f"{path} does not exist. Give a folder, an archive, a list or a table."
            )
    described = benchmark_called(benchmark) if benchmark else None
    if described and (domain or images or rename):
        raise InputError("A benchmark has its own domains and classes. Give --benchmark alone.")
    if min(1 if size is None else size, shard_samples, workers) < 1:
        raise InputError("The size, the images per shard and the workers must be 1 or more.")

    with worker_pool(workers, track) as work, destination(os.fspath(out)) as place:
        old = place.existing()
        if old and size not in (None, old.stored_size):
            raise InputError(f"{place} holds shards of --size {old.stored_size}. Leave --size out.")
        size = old.stored_size if old else size or (described.size if described else DEFAULT_SIZE)
        shutil.rmtree(scratch := place.workshop / ".expanded", ignore_errors=True)
        scratch.mkdir()
        reading = ReadContext(scratch, place.path, domain, typed_path(images) if images else None)
        copy = BenchmarkCopy(described, sources, reading) if described else None
        entries = copy.entries() if copy else read_sources(sources, reading)
        built = {name: old.classes_of(name) for name in old.domains} if old else {}
        entries = normalise(entries, reading, built, unlabelled, rename or {})
        classes = class_names(
            entries, (old.classes if old else ()) + (copy.classes() if copy else ())
        )

        domains = {name: old.domains[name].with_classes(len(classes)) for name in built if old}
        cuts = _new_cuts(entries, domains, str(place), work)
        orders = [
            o for cut in cuts for o in cut.orders(place.workshop, classes, size, shard_samples)
        ]
        written = work(write_shard, orders, "Writing shards")
        for cut in cuts:
            own = [
                p for p in zip(orders, written, strict=True) if p[0].entries[0].domain == cut.name
            ]
            domains[cut.name] = _judged(cut.name, cut.domain(own, len(classes)), copy)
            reading.notes += _on_shrinking(cut.name, sum(w.shrunk_heavily for _, w in own), size)
        manifest = Manifest(
            format_version=FORMAT_VERSION, stored_size=size, classes=classes, domains=domains
        )
        added = [cut.name for cut in cuts]
        publish(place, manifest, added, track)
    notes = [*reading.notes, *concerns(manifest)]
    return Built(manifest, added, [line for cut in cuts for line in cut.skipped], notes)


def concerns(manifest: Manifest) -> Iterator[str]:
    yield from manifest.deviations(manifest.domains)
    yield from class_notes({name: manifest.classes_of(name) for name in manifest.domains})


def _new_cuts(entries: list[Entry], built: dict[str, Domain], place: str, work: Work) -> list[Cut]:
    by_domain = defaultdict(list)
    for entry in entries:
        by_domain[entry.domain].append(entry)
    cuts = [Cut(name, own, work) for name, own in sorted(by_domain.items())]
    for cut in cuts:
        if cut.name in built and built[cut.name].origin != cut.origin:
            raise InputError(
                f"{place} already holds shards of '{cut.name}', made from other images or labels. "
                "Runs may rely on them, so give the domain another name, or change --out."
            )
    return [cut for cut in cuts if cut.name not in built]


def _judged(name: str, domain: Domain, copy: BenchmarkCopy | None) -> Domain:
    if copy is None:
        return domain
    counts: dict[str, int] = {split: each.count for split, each in domain.splits.items()}
    return domain.model_copy(
        update={
            "protocol": copy.benchmark.protocol,
            "benchmark": copy.benchmark.name,
            "deviations": copy.deviations(name, counts),
        }
    )


def _on_shrinking(domain: str, count: int, size: int) -> Iterator[str]:
    if count:
        yield (
            f"{count:,} image(s) of '{domain}' were shrunk more than {HEAVY_SHRINKING} times, to "
            f"{size} px. If small details tell the classes apart, raise --size or crop the images."
        )

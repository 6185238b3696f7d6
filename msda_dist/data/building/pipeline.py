"""Building a set of shards from a user's images, or adding domains to one."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msda_dist.data.building.classes import class_names, class_notes
from msda_dist.data.building.corrections import Correction, corrected
from msda_dist.data.building.findings import conflicting_labels, pixel_notes
from msda_dist.data.building.normalise import normalise
from msda_dist.data.building.output import open_output
from msda_dist.data.building.partition import Partition
from msda_dist.data.building.pool import ParallelMap, worker_pool
from msda_dist.data.building.writer import write_shard
from msda_dist.data.manifest import FORMAT_VERSION, Domain, Manifest
from msda_dist.data.names import name_key
from msda_dist.data.pixel_rule import PixelRule, checked_levels
from msda_dist.data.sources.account import account_for
from msda_dist.data.sources.benchmarks import BenchmarkCopy
from msda_dist.data.sources.descriptions import benchmark_called
from msda_dist.data.sources.reader import Entry, ReadOptions
from msda_dist.data.sources.registry import read_sources
from msda_dist.data.sources.tables import COLUMNS
from msda_dist.errors import InputError, unknown
from msda_dist.progress import ProgressBar, no_progress, waiting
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
    read: str
    """A line about the files that were read."""
    found: set[str]
    """The domains of this build's sources, whether they were there before or not."""


class DomainChanged(InputError):
    """The shards have a domain of this name, which was made from something else."""


NO_CLASS = (
    "These shards have no class, so nothing can train on them yet. Add a domain whose images are "
    "in a folder for each class, or have a table of labels."
)


@dataclass(frozen=True)
class Reading:
    """The user's options for reading labels and pixels."""

    columns: Mapping[str, str] = field(default_factory=dict)
    keep_labels: Collection[str] = ()
    levels: Sequence[float | str] | None = None
    drop_alpha: bool = False
    name_encoding: str | None = None
    """The encoding of the names in an archive, if they are not UTF-8."""

    def __post_init__(self) -> None:
        """Normalise the fields, so that typed options compare equal to stored ones."""
        object.__setattr__(self, "keep_labels", tuple(self.keep_labels))
        object.__setattr__(self, "levels", checked_levels(self.levels))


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
    reading: Reading | None = None,
    corrections: Sequence[Correction] = (),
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

    reading = reading or Reading()
    rule = PixelRule(fixed=checked_levels(reading.levels), drop_alpha=reading.drop_alpha)
    if odd_columns := reading.columns.keys() - COLUMNS:
        raise InputError(unknown("kind of column", min(odd_columns), COLUMNS))

    with worker_pool(workers, track) as parallel_map, open_output(os.fspath(out)) as output:
        old = output.existing()
        if old and size not in (None, old.stored_size):
            raise InputError(
                f"{output} holds shards of --size {old.stored_size}. Leave --size out."
            )
        default_size = description.size if description else DEFAULT_SIZE
        size = old.stored_size if old else size or default_size
        scratch = output.staging / ".expanded"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        options = ReadOptions(
            scratch,
            output.path,
            domain,
            images=typed_path(images) if images else None,
            columns=reading.columns,
            kept_labels=frozenset(map(name_key, reading.keep_labels)),
            name_encoding=reading.name_encoding,
        )
        with waiting("Finding the images"):
            copy = BenchmarkCopy(description, sources, options) if description else None
            found = copy.found if copy else read_sources(sources, options)
        problems = [file.problem for file in found.label_files.values() if file.problem]
        # One class is a folder such as `images`, and no sign that the labels were found.
        if problems and len({e.class_name for e in found.entries} - {None}) < 2 and not old:
            raise problems[0]
        account = account_for(found)
        built = {name: old.classes_of(name) for name in old.domains} if old else {}
        entries, notes = normalise(found, built, unlabelled, rename or {}, options.kept_labels)
        entries = corrected(entries, corrections) if corrections else entries
        notes = [*found.notes, *map(str, problems), *notes]
        known = old.classes if old else ()
        known += tuple(name for name in (copy.classes() if copy else ()) if name not in known)
        classes = class_names(entries, known)

        domains = {name: old.domains[name].with_classes(len(classes)) for name in built if old}
        partitions = _new_partitions(entries, domains, str(output), rule, parallel_map)
        specs = {
            partition: list(partition.shard_specs(output.staging, classes, size, shard_samples))
            for partition in partitions
        }
        receipts = iter(parallel_map(write_shard, list(chain(*specs.values())), "Writing shards"))
        written = {
            partition: [(spec, next(receipts)) for spec in specs[partition]]
            for partition in partitions
        }
        for partition, done in written.items():
            name, summary = partition.name, partition.summary(done, len(classes))
            domains[name] = copy.annotate(name, summary) if copy else summary
            notes += pixel_notes(name, done)
        notes += conflicting_labels(chain(*written.values()))
        manifest = Manifest(
            format_version=FORMAT_VERSION, stored_size=size, classes=classes, domains=domains
        )
        added = [partition.name for partition in partitions]
        output.publish(manifest, added, track)
    skipped = [pair for partition in partitions for pair in partition.skipped]
    for file, why in skipped:
        account.fail(file, why)
    notes += [*manifest_warnings(manifest), *account.warnings()]
    lines = [f"{file}: {why}" for file, why in skipped]
    given = {entry.domain for entry in entries}
    return BuildResult(manifest, added, lines, notes, account.summary(), given)


def manifest_warnings(manifest: Manifest) -> Iterator[str]:
    if not manifest.classes:
        yield NO_CLASS
    yield from manifest.deviations(manifest.domains)
    yield from class_notes({name: manifest.classes_of(name) for name in manifest.domains})


def _new_partitions(
    entries: list[Entry],
    built: dict[str, Domain],
    output: str,
    rule: PixelRule,
    parallel_map: ParallelMap,
) -> list[Partition]:
    by_domain = defaultdict(list)
    for entry in entries:
        by_domain[entry.domain].append(entry)
    partitions = [
        Partition(name, by_domain[name], rule, parallel_map) for name in sorted(by_domain)
    ]
    for partition in partitions:
        if (old := built.get(partition.name)) is None:
            continue
        options = old.pixels.fixed, old.pixels.drop_alpha
        is_other_rule = rule != PixelRule() and options != (rule.fixed, rule.drop_alpha)
        if is_other_rule or old.origin != partition.origin:
            what = "other --levels or --drop-alpha" if is_other_rule else "other images or labels"
            raise DomainChanged(
                f"{output} already holds shards of '{partition.name}', made from {what}. Runs may "
                "rely on them, so give the domain another name, or change --out."
            )
    return [partition for partition in partitions if partition.name not in built]

"""Warnings about the images' pixels, from the receipts of their shards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msda_dist.data.building.writer import HEAVY_SHRINKING, Receipt, ShardSpec
from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.oddities import OddityCounts
from msda_dist.data.sources.reader import Entry

_MAX_NAMED = 10

Written = tuple[ShardSpec, Receipt]


def pixel_notes(domain: str, shards: Sequence[Written]) -> Iterator[str]:
    name, size, rule = f"'{domain}'", shards[0][0].size, shards[0][0].rule
    if shrunk := sum(receipt.shrunk_heavily for _, receipt in shards):
        yield (
            f"{shrunk:,} image(s) of {name} were shrunk more than {HEAVY_SHRINKING} times, to "
            f"{size} px. If small details tell the classes apart, raise --size or crop the images."
        )
    for levels in () if rule.fixed else rule.found:
        yield f"The deep images of {name} are read as {levels}. --levels BLACK,WHITE sets others."
    counts = OddityCounts()
    for spec, receipt in shards:
        for position, entry in _stored(spec, receipt):
            counts.add(entry.original, receipt.oddities.get(position, ()))
    yield from counts.warnings(name)


def conflicting_labels(shards: Iterable[Written]) -> Iterator[str]:
    """A warning if images with the same pixels have different labels, in one domain or in two."""
    first: dict[int, tuple[int, Entry]] = {}
    conflicts: dict[int, dict[int, Entry]] = defaultdict(dict)
    for spec, receipt in shards:
        rows = zip(_stored(spec, receipt), receipt.labels, receipt.contents, strict=True)
        for (_, entry), label, content in rows:
            if label != NO_LABEL and first.setdefault(content, (label, entry))[0] != label:
                conflicts[content].update([first[content], (label, entry)])
    lines = sorted(
        " = ".join(sorted(f"{e.original} ('{e.class_name}')" for e in copies.values())[:3])
        for copies in conflicts.values()
    )
    if lines:
        more = [f"and {len(lines) - _MAX_NAMED:,} more"] if len(lines) > _MAX_NAMED else []
        problem = (
            f"{len(lines):,} image(s) have identical copies whose labels differ. All are stored, "
            "so the model is taught both. Remove the wrong copies:"
        )
        yield "\n  ".join([problem, *lines[:_MAX_NAMED], *more])


def _stored(spec: ShardSpec, receipt: Receipt) -> Iterator[tuple[int, Entry]]:
    return ((n, entry) for n, entry in enumerate(spec.entries) if n not in receipt.unreadable)

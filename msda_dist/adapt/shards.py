"""The shards of `msda adapt`: built from the user's folder, and again whenever that has changed."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msda_dist.adapt.folder import SHARDS, START, is_source_free, mark
from msda_dist.data.building.corrections import Correction
from msda_dist.data.building.pipeline import (
    NO_CLASS,
    BuildResult,
    DomainChanged,
    Reading,
    build_shards,
)
from msda_dist.data.building.stats import shard_stats
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import name_key, parse_domain_names
from msda_dist.data.store import Store, open_store
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError, UnknownName
from msda_dist.progress import ProgressBar
from msda_dist.runs.stored_model import stored_model

_DETAILED_SIZE = 448
_FEW_IMAGES, _UNBALANCED, _MAX_SKIPPED = 10, 10, 10


def shards_for(
    source: Path,
    out: Path,
    target: str,
    gentle: bool,
    reading: Reading,
    corrections: Sequence[Correction],
    track: ProgressBar,
) -> tuple[Path, str, BuildResult | None]:
    """The shards' folder, their spelling of the target, and what any build had to say."""
    root, built = source, None
    if not holds_shards(source):
        mark(out, SHARDS)
        root, size = out / SHARDS, _DETAILED_SIZE if gentle else None
        if start := is_source_free(out) and stored_model(str(out / START)):
            size = start.description.stored_size
        try:
            built = up_to_date_shards(source, root, reading, corrections, track, size, target)
        except UnknownName as error:
            raise UnknownName("--target", error.problem) from None
    elif reading != Reading():
        raise InputError(f"{source} holds shards, which are read already. Leave those options out.")
    domains = open_store(str(root)).manifest.domains
    spellings = {name_key(name): name for name in domains}
    if not built and any(name_key(each.domain) in spellings for each in corrections):
        raise InputError(
            f"{source} holds shards, so its sources' labels cannot be corrected here. Build them "
            "again with `msda shards build IMAGES --labels FILE`, or give this command the images."
        )

    def spelt(name: str) -> str:
        return name if name in domains else spellings.get(name_key(name), name)

    whole = spelt(target) if spelt(target) in domains else ",".join(map(spelt, names_in(target)))
    return root, ",".join(parse_domain_names(whole, domains, "--target")), built


def names_in(target: str) -> list[str]:
    return [name.strip() for name in target.split(",") if name.strip()] or [target]


def holds_shards(source: Path) -> bool:
    return (source / MANIFEST).is_file() and any(source.glob("*/*.idx"))


def up_to_date_shards(
    source: Path,
    root: Path,
    reading: Reading,
    corrections: Sequence[Correction],
    track: ProgressBar,
    size: int | None = None,
    target: str | None = None,
) -> BuildResult:
    """Shards in `root` that are not those of `source` are replaced. The target's have no labels."""
    if (root / MANIFEST).exists():
        size = open_store(str(root)).manifest.stored_size

    def build(into: Path) -> BuildResult:
        call = partial(
            build_shards,
            source,
            into,
            size=size,
            reading=reading,
            corrections=corrections,
            workers=cores(),
            track=track,
        )
        if target is None:
            return call()
        try:
            return call(unlabelled=[target])
        except UnknownName:
            if names_in(target) == [target]:
                raise
            return call(unlabelled=names_in(target))

    with suppress(DomainChanged):
        if (built := build(root)).found == set(built.manifest.domains):
            return built
    fresh, old = root.with_name(".fresh-shards"), root.with_name(".old-shards")
    for leftover in fresh, old:
        shutil.rmtree(leftover, ignore_errors=True)
    built = build(fresh)
    root.rename(old)
    fresh.rename(root)
    shutil.rmtree(old)
    return built


def notes_on(store: Store, target: str, built: BuildResult | None, has_sources: bool) -> list[str]:
    notes = [f"Skipped {line}" for line in built.skipped[:_MAX_SKIPPED]] if built else []
    if built and (more := len(built.skipped) - _MAX_SKIPPED) > 0:
        notes.append(f"Skipped {more:,} more unreadable files.")
    notes += [note for note in (built.notes if built else ()) if has_sources or note != NO_CLASS]
    targets = parse_domain_names(target, store.manifest.domains, "--target")
    return list(dict.fromkeys([*notes, *_problems(store, targets, has_sources)]))


def _problems(store: Store, targets: tuple[str, ...], has_sources: bool) -> Iterator[str]:
    counted = shard_stats(store)
    sources = {name: counts for name, counts in counted["domains"].items() if name not in targets}
    totals = {
        n: sum(counts["classes"][n] for counts in sources.values()) for n in counted["classes"]
    }
    totals = {name: count for name, count in totals.items() if count and has_sources}
    if few := [name for name, count in totals.items() if count < _FEW_IMAGES]:
        yield f"{len(few):,} class(es), such as '{few[0]}', have under {_FEW_IMAGES} images."
    if totals and (ratio := max(totals.values()) / min(totals.values())) > _UNBALANCED:
        yield f"The commonest class has {ratio:,.0f} times as many images as the rarest."
    for name, counts in counted["domains"].items():
        if counts["repeats"]:
            yield f"{counts['repeats']:,} image(s) of '{name}' repeat another's pixels."
        if name not in targets and not has_sources:
            yield f"'{name}' is not used, because --from reads only the target."
        elif name not in targets and not counts["labelled"]:
            yield f"'{name}' has no labels and is not the target, so it is not used."
    for shared in counted["shared_images"]:
        yield f"{shared['count']:,} image(s) are in both {' and '.join(shared['between'])}."

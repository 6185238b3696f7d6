"""The shards of `msda adapt`: built from the user's folder, and again whenever that has changed."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msda_dist.adapting.folder import SHARDS, mark_shards
from msda_dist.data.building.pipeline import BuildResult, DomainChanged, Reading, build_shards
from msda_dist.data.building.stats import shard_stats
from msda_dist.data.manifest import MANIFEST
from msda_dist.data.names import name_key
from msda_dist.data.store import Store, open_store
from msda_dist.engine.hardware import cores
from msda_dist.errors import InputError, UnknownName, unknown
from msda_dist.progress import ProgressBar

_DETAILED_SIZE = 448
_FEW_IMAGES, _UNBALANCED, _MOST_SKIPPED = 10, 10, 10


def shards_for(
    source: Path, out: Path, target: str, gentle: bool, reading: Reading, track: ProgressBar
) -> tuple[Path, str, BuildResult | None]:
    """The shards' folder, their spelling of the target, and what any build had to say."""
    root, built = source, None
    if not ((root / MANIFEST).is_file() and any(root.glob("*/*.idx"))):
        mark_shards(out)
        try:
            built = _built(source, root := out / SHARDS, target, gentle, reading, track)
        except UnknownName as error:
            raise UnknownName("--target", error.problem) from None
    elif reading != Reading():
        raise InputError(f"{source} holds shards, which are read already. Leave those options out.")
    domains = open_store(str(root)).manifest.domains
    for name in sorted(domains, key=lambda name: name != target):
        if name_key(name) == name_key(target):
            return root, name, built
    raise InputError("--target: " + unknown("domain", target, domains))


def _built(
    source: Path, root: Path, target: str, gentle: bool, reading: Reading, track: ProgressBar
) -> BuildResult:
    size = _DETAILED_SIZE if gentle else None
    if (root / MANIFEST).exists():
        size = open_store(str(root)).manifest.stored_size

    def build(into: Path) -> BuildResult:
        options = {"unlabelled": [target], "reading": reading, "workers": cores(), "track": track}
        return build_shards(source, into, size=size, **options)  # type: ignore[arg-type]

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


def notes_on(store: Store, target: str, built: BuildResult | None) -> list[str]:
    notes = [f"Skipped {line}" for line in built.skipped[:_MOST_SKIPPED]] if built else []
    if built and (more := len(built.skipped) - _MOST_SKIPPED) > 0:
        notes.append(f"Skipped {more:,} more unreadable files.")
    return list(dict.fromkeys([*notes, *(built.notes if built else ()), *_problems(store, target)]))


def _problems(store: Store, target: str) -> Iterator[str]:
    counted = shard_stats(store)
    sources = {name: own for name, own in counted["domains"].items() if name != target}
    totals = {n: sum(own["classes"][n] for own in sources.values()) for n in counted["classes"]}
    totals = {name: count for name, count in totals.items() if count}
    if few := [name for name, count in totals.items() if count < _FEW_IMAGES]:
        yield f"{len(few):,} class(es), such as '{few[0]}', have under {_FEW_IMAGES} images."
    if totals and (ratio := max(totals.values()) / min(totals.values())) > _UNBALANCED:
        yield f"The commonest class has {ratio:,.0f} times as many images as the rarest."
    for name, own in counted["domains"].items():
        if own["repeats"]:
            yield f"{own['repeats']:,} image(s) of '{name}' repeat another's pixels."
        if name != target and not own["labelled"]:
            yield f"'{name}' has no labels and is not the target, so it is not used."
    for shared in counted["shared_images"]:
        yield f"{shared['count']:,} image(s) are in both {' and '.join(shared['between'])}."

"""`msda audit`, and the same audit of the images and labels that `msda adapt` has been given."""

import shlex
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from msda_dist import devices
from msda_dist.adapt.folder import SHARDS, SOURCE_ONLY_RUN, check_outside, is_source_free, mark
from msda_dist.adapt.labels import Labels
from msda_dist.adapt.setup import Say, Setup
from msda_dist.adapt.shards import holds_shards, up_to_date_shards
from msda_dist.adapt.target import Target
from msda_dist.adapt.trained_runs import TrainedRun
from msda_dist.data.building.corrections import read_corrections
from msda_dist.data.building.pipeline import Reading
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.loading.subsets import joined
from msda_dist.data.manifest import NO_LABEL
from msda_dist.data.store import open_store
from msda_dist.errors import Failure, InputError, first_line
from msda_dist.job.frozen_features import Extractor
from msda_dist.monitoring.audit import Audit, AuditedImages, Findings
from msda_dist.progress import track
from msda_dist.reports.audit import PAGE, TABLE, check_replaceable, write_audit
from msda_dist.runs.snapshots import Arrays
from msda_dist.storage import ownership
from msda_dist.storage.files import locked
from msda_dist.storage.links import refuse_links_out


def audit_source(
    source: Path,
    out: Path,
    extractor: Extractor,
    reading: Reading,
    labels: Path | None,
    device: str,
    say: Say,
) -> Audit:
    """`source` is anything that a build reads, or shards. `labels` is a table of corrections."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Give the folder of all the domains.")
    check_outside(out, source)
    ours = (SHARDS,) if (out / ownership.RECORDS / SHARDS).exists() else ()
    if out.is_file() or ownership.foreign_files(out, (*ours, TABLE, PAGE)):
        raise InputError(f"{out} is not empty, and is not an audit's. Give --out a new folder.")
    refuse_links_out(out)
    check_replaceable(out)
    corrections, root = list(read_corrections(labels)) if labels else [], source
    if holds_shards(source) and (labels or reading != Reading()):
        raise InputError(f"{source} holds shards, which are read already. Leave those options out.")
    with locked(out, f"Another `msda audit` is writing to {out}. Wait for it."):
        if not holds_shards(source):
            mark(out, SHARDS)
            root = out / SHARDS
            built = up_to_date_shards(source, root, reading, corrections, track)
            say(built.read)
            for note in chain((f"Skipped {line}" for line in built.skipped), built.notes):
                say(f"Warning: {note}")
        store = open_store(str(root))
        domains = [whole_domain(store.manifest, name) for name in store.manifest.domains]
        known = store.rows(joined(domains))["label"].astype(np.int64)
        images = AuditedImages(store, domains, known, store.manifest.classes)
        features = extractor.features(store, images.subset, devices.choose(device))
        audit = Audit(images, images.findings(features))
        place = "IMAGES" if root == source else shlex.quote(str(source.absolute()))
        adapt = f"msda adapt {place} --target NAME --out DIR"
        write_audit(audit, out, [f"msda shards build {place} --out DIR", adapt])
    return audit


def audit_round(
    setup: Setup, run: TrainedRun, target: Target, labels: Labels, command: str
) -> list[str]:
    """Write the audit into the folder, and return its summary.

    Of the target's labels, only those that the user has handed over are read.
    """
    if is_source_free(setup.out):
        return []
    splits, store = target.splits, target.images.store
    sources = [whole_domain(store.manifest, name) for name in splits.sources]
    sites = [replace(splits.target.where(f), domain=name) for name, f in target.sites.items()]
    given = np.full(len(splits.target), NO_LABEL)
    for row, label in labels.by_row.items():
        given[row] = label if label < len(target.classes) else NO_LABEL
    of_sources = np.array([*splits.label_map, NO_LABEL])[store.rows(joined(sources))["label"]]
    known = np.concatenate([of_sources, *(given[flags] for flags in target.sites.values())])
    images = AuditedImages(store, [*sources, *sites], known, target.classes)

    if not (extractor := _extractor(setup)):
        return ["There was no time to check the labels. `msda audit` does that."]

    def compute() -> Arrays:
        device = run.model.cache.inference.world.device
        return images.findings(extractor.features(store, images.subset, device))._asdict()

    try:
        key = "audit", sorted(labels.by_row.items()), target.classes
        audit = Audit(images, Findings(**run.data.fit_cache(key, compute)))
    except Failure as failure:  # The model needs no starting weights any more, but this does.
        return [f"The labels were not checked: {first_line(failure)}"]
    write_audit(audit, setup.out, [command])
    return audit.summary()


def _extractor(setup: Setup) -> Extractor | None:
    """A fine-tuned network has learnt the wrong labels too, so a frozen one gives the features.

    None if the budget does not pay for those.
    """
    config, budget = setup.plan.config(SOURCE_ONLY_RUN, setup.fixed), setup.stored.budget
    model, data = config.model, config.data
    if model.frozen or not budget:
        return Extractor(model.backbone, data.height_width, data.fit, model.pretrained)
    network = next((each for each in budget.networks if each.is_frozen), None)
    if not (size := budget.audit_size(network or budget.networks[0])):
        return None
    if network:
        return Extractor.usual(size=size)
    return Extractor(model.backbone, (size, size), data.fit, model.pretrained)

"""Scoring a trained model on a labelled domain or split of any set of shards."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from msda_dist.config.schema import Config, nest
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import Reader
from msda_dist.data.loading.splits import (
    UNSEEN_CLASS,
    Splits,
    fingerprint,
    label_map,
    make_splits,
    target_subsets,
    whole_domain,
)
from msda_dist.data.loading.subsets import Subset, stored_splits
from msda_dist.data.manifest import NO_LABEL, Manifest
from msda_dist.data.names import domains_named
from msda_dist.data.settings import DataSettings
from msda_dist.data.store import Store
from msda_dist.engine.hardware import cores, workers_that_fit
from msda_dist.engine.inference import Inference
from msda_dist.engine.settings import TrainSettings
from msda_dist.engine.world import World
from msda_dist.errors import InputError
from msda_dist.job.preparation import open_shards
from msda_dist.monitoring.drift import KNOWN_KEPT
from msda_dist.progress import ProgressBar, no_progress
from msda_dist.runs.accuracy import accuracy, all_scores, ranked
from msda_dist.runs.folder import RECORD, RESULT
from msda_dist.runs.snapshots import Arrays
from msda_dist.serving.model import Model, model_outputs
from msda_dist.serving.reading import BATCH
from msda_dist.settings import added, updated
from msda_dist.storage.settings import StorageSettings


class _DataOfRun(BaseModel):
    """The sections of a run's config that say which images it had. Its method is not loaded."""

    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    storage: StorageSettings = StorageSettings()


def score(
    model: Model,
    root: str | None = None,
    domain: str | None = None,
    split: str | None = None,
    track: ProgressBar = no_progress,
) -> dict[str, Any]:
    """Unless told otherwise, it uses the images that the run itself was scored on."""
    record = model.folder.read(RECORD)
    if not record and not (root and domain):
        raise InputError("An export does not know its data. Set data.root and data.target.")
    settings = _DataOfRun(**nest(added(Config) | record["config"]) if record else {})
    store = open_shards(root if root else settings.data.root, settings.storage)
    manifest, domain = store.manifest, domain or settings.data.target
    sites = domains_named(str(domain), manifest.domains, "data.target")
    domain = ",".join(sites)
    is_oracle = (model.folder.read(RESULT) or {}).get("oracle", False)
    splits = _own_splits(settings, record["identity"], store, is_oracle) if record else None
    parts = {name: _subset(store, name, split, splits) for name in sites}
    subset = sum(parts.values(), Subset(domain, ()))
    scored = subset.where(store.rows(subset)["label"] != NO_LABEL)
    if not len(scored):
        raise InputError(f"'{domain}' has no labels to score with there. Use `msda predict`.")

    labels = np.array(label_map(manifest, model.classes))
    own = {name for site in sites for name in manifest.classes_of(site)}
    lacked = [
        n for n, name in enumerate(manifest.classes) if name in own and labels[n] == UNSEEN_CLASS
    ]
    labels[lacked] = len(model.classes) + np.arange(len(lacked))
    reader = Reader(store, model.height_width, model.description.fit)
    alone = World(0, 1, model.device)
    workers = workers_that_fit(cores(), BATCH * 3 * math.prod(model.height_width))
    inference = Inference(Pixels(reader), labels.tolist(), alone, torch.float32, BATCH, workers)
    rows = inference.over(scored, partial(_outputs, model), track)
    trained = splits.labelled if splits else ()
    seen = {sample.id for each in trained for sample in each} & {sample.id for sample in scored}
    more = _open_set_scores(rows, len(model.classes)) if lacked and model.scorer else {}
    if len(sites) > 1:
        flags = {n: np.isin(rows["ids"], [each.id for each in part]) for n, part in parts.items()}
        both = "labels", "predictions"
        more["sites"] = {n: accuracy({k: rows[k][own] for k in both}) for n, own in flags.items()}
    return more | {
        "domain": domain,
        "split": split,
        "count": len(subset),
        "trained_on": len(seen) if splits else None,
        "unknown_classes": [manifest.classes[n] for n in lacked],
        "warnings": [] if splits else list(_other_levels(model, manifest, sites)),
        **all_scores(rows, [*model.classes, *(manifest.classes[n] for n in lacked)]),
    }


def _other_levels(model: Model, manifest: Manifest, sites: Sequence[str]) -> Iterator[str]:
    """Shards hold 8 bits, so the levels of their build cannot be undone."""
    for site in sites:
        stored, rule = manifest.domains[site].pixels, model.description.pixels
        for levels in stored.found if stored and rule else ():
            if rule and (known := rule.known(levels.kind)) and levels not in known:
                yield (
                    f"'{site}' was stored as {levels}, and the model reads files as {known[0]}. "
                    "For the score that `msda predict` would get, build it with "
                    f"--levels={known[0].black:g},{known[0].white:g}."
                )


def _outputs(model: Model, images: torch.Tensor) -> dict[str, torch.Tensor]:
    found = model_outputs(model, images)
    return ranked(found["logits"]) | {key: found[key] for key in found.keys() & {"familiarity"}}


def _open_set_scores(rows: Arrays, classes: int) -> dict[str, Any]:
    """The H-score is the harmonic mean of the known classes' accuracy and the unknown found."""
    from sklearn.metrics import roc_auc_score

    is_known, is_kept = rows["labels"] < classes, rows["familiarity"] >= 1 - KNOWN_KEPT
    if is_known.all() or not is_known.any():
        return {}
    labels, right = rows["labels"], (rows["labels"] == rows["predictions"]) & is_kept
    known = float(np.mean([right[labels == n].mean() for n in np.unique(labels[is_known])]))
    found = float((~is_kept[~is_known]).mean())
    return {
        "auroc": float(roc_auc_score(is_known, rows["familiarity"])),
        "h_score": 2 * known * found / ((known + found) or 1),
        "known_accuracy": known,
        "unknown_found": found,
    }


def _own_splits(
    settings: _DataOfRun, identity: dict[str, Any], store: Store, oracle: bool
) -> Splits | None:
    """The run's own, if these are the shards that it trained on."""
    manifest = store.manifest
    for name in (
        key.removeprefix("shards of ") for key in identity if key.startswith("shards of ")
    ):
        if (
            name not in manifest.domains
            or fingerprint(manifest, name) != identity[f"shards of {name}"]
        ):
            return None
    data = updated(settings.data, {"target_guesses": None})
    if data.target_labels and not Path(data.target_labels).exists():
        raise InputError(
            f"The run trained on the labels in {data.target_labels}, whose images must not be "
            "scored. Put that file back."
        )
    return make_splits(store, data, settings.train.seed, oracle)


def _subset(store: Store, domain: str, split: str | None, splits: Splits | None) -> Subset:
    if split is None and splits and domain in splits.sites:
        return splits.test.where(splits.sites_of(splits.test) == list(splits.sites).index(domain))
    if split is None:
        return target_subsets(store.manifest, domain, None)[1]
    if split == "all":
        return whole_domain(store.manifest, domain)
    by_name = stored_splits(store.manifest, domain)
    for held_out in splits.validation if splits else ():
        if held_out.domain == domain:
            by_name.setdefault("val", held_out)
    if split not in by_name:
        raise InputError(
            f"'{domain}' has no split '{split}'. Choose from: {', '.join(by_name)}, all."
        )
    return by_name[split]

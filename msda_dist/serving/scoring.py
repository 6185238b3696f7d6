"""Scoring a trained model on a labelled domain or split of any set of shards."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from msda_dist.config.schema import Config, nest
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import (
    UNSEEN_CLASS,
    Splits,
    fingerprint,
    label_map,
    make_splits,
    target_subsets,
    whole_domain,
)
from msda_dist.data.loading.subsets import Subset, joined, stored_splits
from msda_dist.data.manifest import NO_LABEL, Manifest
from msda_dist.data.names import parse_domain_names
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
from msda_dist.runs.accuracy import accuracy, all_scores
from msda_dist.runs.folder import RECORD, RESULT
from msda_dist.serving.loading import LoadedModel
from msda_dist.serving.predictor import Decisions, Predictor, Status
from msda_dist.serving.reading import BATCH
from msda_dist.settings import added, updated
from msda_dist.storage.settings import StorageSettings


class _DataOfRun(BaseModel):
    """The sections of a run's config that say which images it had, without its method."""

    data: DataSettings = DataSettings()
    train: TrainSettings = TrainSettings()
    storage: StorageSettings = StorageSettings()


def score(
    model: LoadedModel,
    root: str | None = None,
    domain: str | None = None,
    split: str | None = None,
    track: ProgressBar = no_progress,
) -> dict[str, Any]:
    """What `msda eval --json` prints. The default images are those that the run was scored on."""
    record = model.folder.read(RECORD)
    if not record and not (root and domain):
        raise InputError("An export does not know its data. Set data.root and data.target.")
    settings = _DataOfRun(**nest(added(Config) | record["config"]) if record else {})
    store = open_shards(root or settings.data.root, settings.storage)
    manifest = store.manifest
    sites = parse_domain_names(str(domain or settings.data.target), manifest.domains, "data.target")
    domain = ",".join(sites)
    is_trained_here = record and _has_same_shards(record["identity"], manifest)
    splits = _run_splits(model, settings, store) if is_trained_here else None
    by_site = {site: _subset(store, site, split, splits) for site in sites}
    subset = joined(by_site.values(), domain)
    scored = subset.where(store.rows(subset)["label"] != NO_LABEL)
    if not len(scored):
        raise InputError(f"'{domain}' has no labels to score with there. Use `msda predict`.")

    to_label, unknown_classes = _match_classes(model, manifest, sites)
    predictor = Predictor(model, KNOWN_KEPT if model.statistics else None, top_k=5)
    decisions, rows = predictor.predict_in_shards(_inference(model, store, to_label), scored, track)
    labels, top5 = rows["labels"], decisions.top_labels
    scores = _open_set_scores(decisions, labels, len(model.classes)) if model.statistics else {}
    if len(sites) > 1:
        scores["sites"] = {}
        for site, part in by_site.items():
            here = np.isin(rows["ids"], part.sample_ids())
            scores["sites"][site] = accuracy({"labels": labels[here], "predictions": top5[here, 0]})
    trained = {sample.id for part in splits.labelled for sample in part} if splits else set()
    classes = [*model.classes, *unknown_classes]
    return scores | {
        "domain": domain,
        "split": split,
        "step": model.stored.get("checkpoint", {}).get("step"),
        "count": len(subset),
        "trained_on": len(trained & set(rows["ids"].tolist())) if splits else None,
        "unknown_classes": unknown_classes,
        "warnings": [] if splits else list(_level_warnings(model, manifest, sites)),
        **all_scores(labels, top5, decisions.top_confidences[:, 0], classes),
    }


def _match_classes(
    model: LoadedModel, manifest: Manifest, sites: Sequence[str]
) -> tuple[list[int], list[str]]:
    """The label for each class of the shards, and the sites' classes that the model lacks.

    Those get the labels that follow the model's.
    """
    to_label, unknown_classes = list(label_map(manifest, model.classes)), list[str]()
    present = {name for site in sites for name in manifest.classes_of(site)}
    for number, name in enumerate(manifest.classes):
        if name in present and to_label[number] == UNSEEN_CLASS:
            to_label[number] = len(model.classes) + len(unknown_classes)
            unknown_classes.append(name)
    return to_label, unknown_classes


def _inference(model: LoadedModel, store: Store, to_label: list[int]) -> Inference:
    pixels = Pixels(ShardReader(store, model.height_width, model.description.fit))
    workers = workers_that_fit(cores(), BATCH * 3 * math.prod(model.height_width))
    return Inference(pixels, to_label, World(0, 1, model.device), torch.float32, BATCH, workers)


def _level_warnings(model: LoadedModel, manifest: Manifest, sites: Sequence[str]) -> Iterator[str]:
    """Shards hold 8 bits, so the levels that they were built with cannot be undone."""
    for site in sites:
        for levels in manifest.domains[site].pixels.found:
            known = model.description.pixels.known(levels.kind)
            if known and levels not in known:
                yield (
                    f"'{site}' was stored as {levels}, and the model reads files as {known[0]}. "
                    "For the score that `msda predict` would get, build it with "
                    f"--levels={known[0].black:g},{known[0].white:g}."
                )


def _open_set_scores(decisions: Decisions, labels: np.ndarray, classes: int) -> dict[str, Any]:
    """The H-score is the harmonic mean of the known classes' accuracy and the unknown found."""
    is_known = labels < classes
    if is_known.all() or not is_known.any():
        return {}
    from sklearn.metrics import roc_auc_score

    correct = (labels == decisions.top_labels[:, 0]) & (decisions.status == Status.OK)
    known = float(np.mean([correct[labels == n].mean() for n in np.unique(labels[is_known])]))
    found = float((decisions.status[~is_known] == Status.UNKNOWN).mean())
    return {
        "auroc": float(roc_auc_score(is_known, decisions.familiarity)),
        "h_score": 2 * known * found / ((known + found) or 1),
        "known_accuracy": known,
        "unknown_found": found,
    }


def _has_same_shards(identity: dict[str, Any], manifest: Manifest) -> bool:
    """Whether every domain that a run trained on is in these shards, unchanged."""
    domains = {f"shards of {name}": name for name in manifest.domains}
    return all(
        key in domains and fingerprint(manifest, domains[key]) == value
        for key, value in identity.items()
        if key.startswith("shards of ")
    )


def _run_splits(model: LoadedModel, settings: _DataOfRun, store: Store) -> Splits:
    data = updated(settings.data, {"target_guesses": None})
    if data.target_labels and not Path(data.target_labels).exists():
        raise InputError(
            f"The run trained on the labels in {data.target_labels}, whose images must not be "
            "scored. Put that file back."
        )
    is_oracle = (model.stored.get("checkpoint") or model.folder.read(RESULT) or {}).get(
        "oracle", False
    )
    return make_splits(store, data, settings.train.seed, is_oracle)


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

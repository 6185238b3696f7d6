"""Unknown images, drift and adapting without the sources, on a frozen DINOv2's features.

python -m benchmarks.after_deploying SHARDS ... [--unknown SHARDS=OTHER|COUNT] [--alter DOMAIN]

Each domain is the target in turn. `--unknown` adds the same domain of the shards OTHER to a target,
or takes the last COUNT classes from the sources. `--alter` blurs a target and changes its exposure.
"""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from
from msda_dist.data.appearance import appearance_statistics, noise_images
from msda_dist.data.loading.inputs import Pixels
from msda_dist.data.loading.reader import ShardReader
from msda_dist.data.loading.splits import whole_domain
from msda_dist.data.store import open_store
from msda_dist.engine.feature_cache import features_of, fill_feature_cache, inputs_for
from msda_dist.engine.inference import Inference
from msda_dist.features.grouping import class_shares
from msda_dist.features.options import ProbeOptions
from msda_dist.features.sources import SourceFeatures
from msda_dist.features.target import TargetFeatures
from msda_dist.models.building import build_backbone
from msda_dist.monitoring.class_statistics import ClassStatistics
from msda_dist.monitoring.drift import Batch
from msda_dist.monitoring.statistics import Statistics
from tests.jobs import ALONE
from tests.sites import head_of

SIZE, BATCH, DRAWS = (224, 224), 200, 30
ALTERATIONS = {
    "Blurred by 1 px": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
    "At 0.75 of the brightness": lambda image: ImageEnhance.Brightness(image).enhance(0.75),
    "At 1.33 of the brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.33),
}


@cache
def backbone():
    name = config_from("pacs-dinov2", {"data.root": "x"}).model.backbone
    return build_backbone(name, True, SIZE, frozen=True).eval()


@torch.no_grad()
def computed(images):
    features = torch.cat([features_of(backbone(), each) for each in images.split(8)])
    return {
        "features": backbone().adapter.scaled(features).numpy(),
        "looks": appearance_statistics(images).numpy(),
    }


@cache
def noise():
    return computed(noise_images(SIZE))["features"]


@cache
def domains(root):
    store, found = open_store(root), {}
    inputs, labels = (
        inputs_for(backbone(), ShardReader(store, SIZE, "squash")),
        store.manifest.classes,
    )
    inference = Inference(inputs, range(len(labels)), ALONE, torch.float32, 64, 0)
    for name in store.manifest.domains:
        fill_feature_cache(
            inference, [subset := whole_domain(store.manifest, name)], backbone(), print
        )
        found[name] = inference.over(subset, lambda x: {"features": backbone().adapter.scaled(x)})
        found[name] |= inference.of_pixels().over(
            subset, lambda x: {"looks": appearance_statistics(x)}
        )
    return found


def take(rows, which):
    return {key: each[which] for key, each in rows.items()}


def joined(parts):
    return {key: np.concatenate([each[key] for each in parts]) for key in parts[0]}


def sources_for(root, target, classes=np.inf):
    others = [own for name, own in domains(root).items() if name != target]
    rows = joined([own | {"sites": np.full(len(own["ids"]), n)} for n, own in enumerate(others)])
    rows = take(rows, rows["labels"] < classes)
    prior = class_shares(rows["labels"], rows["labels"].max() + 1)
    columns = rows["features"], rows["labels"], rows["sites"]
    return SourceFeatures.scaled(*columns, prior, None, ProbeOptions())


def classifier(sources, rows):
    head = head_of(TargetFeatures(sources, rows["features"] * sources.scale))
    return lambda new: head.predict(new["features"] * sources.scale)


def ungrouped(rows):
    count = len(rows["features"])
    return {"groups": np.arange(count), "has_named_group": np.zeros(count, bool)}


def remembered(sources, rows, predict):
    """A function from rows to their `Batch`, and the site's `Reference`."""
    target, everyone = rows | {"predictions": predict(rows)} | ungrouped(rows), {"": slice(None)}
    statistics = Statistics.fit((), sources, target, everyone, noise())

    def batch(new):
        features, prototypes = new["features"] * sources.scale, statistics.prototypes
        nearest = ((directions := prototypes.directions(features)) @ prototypes.classes.T).argmax(1)
        familiarity = statistics.scale.familiarity(prototypes, features)
        return Batch(
            directions, new["looks"], nearest, familiarity, predict(new), np.arange(len(nearest))
        )

    return batch, statistics.sites[""]


def unknown(root, other, name):
    rows = domains(root)[name]
    if other.isdigit():
        classes = rows["labels"].max() + 1 - int(other)
        sources, is_known = sources_for(root, name, classes), rows["labels"] < classes
    else:
        sources, both = sources_for(root, name), joined([rows, domains(other)[name]])
        rows, is_known = both, np.arange(len(both["ids"])) < len(rows["ids"])
    known, predict = take(rows, is_known), classifier(sources, rows)
    among, alone = (
        (p(known) == known["labels"]).mean() for p in (predict, classifier(sources, known))
    )
    seen, unseen = (remembered(sources, each, predict)[0](rows) for each in (rows, known))
    return {
        "AUROC": roc_auc_score(is_known, seen.familiarity),
        "AUROC, if they first come after adapting": roc_auc_score(is_known, unseen.familiarity),
        "Known images kept by `--unknown`": 1 - seen.are_unknown[is_known].mean(),
        "Unknown images found by it": seen.are_unknown[~is_known].mean(),
        "Accuracy on known images that they cost": alone - among,
    }


def without_sources(root, name):
    rows, sources = domains(root)[name], sources_for(root, name)
    kinds = {
        "With the sources": sources,
        "From their statistics": ClassStatistics.fit(sources).sample(ProbeOptions()),
    }
    return {
        kind: balanced_accuracy_score(rows["labels"], classifier(own, rows)(rows))
        for kind, own in kinds.items()
    }


def altered(root, name):
    store = open_store(root)
    samples = list(whole_domain(store.manifest, name).between(0, BATCH))
    images = list(map(Image.fromarray, ShardReader(store, SIZE, "squash").read(samples)[0].numpy()))
    for kind, alter in ALTERATIONS.items():
        yield kind, computed(Pixels.for_model(torch.tensor(np.stack(list(map(alter, images))))))


def drift(root, name, alters):
    """The share of batches that raise an alarm. No batch has an image that the model has seen."""
    rows, sources, random = domains(root)[name], sources_for(root, name), np.random.default_rng(0)
    predict, alarms = classifier(sources, take(rows, slice(BATCH, None))), defaultdict(list)

    def note(kind, new, seen):
        batch, reference = seen
        alarms[kind].append(any(change.is_drift for change in reference.changes(batch(new))))

    for _ in range(DRAWS):
        order = random.permutation(len(rows["ids"]))
        seen = remembered(sources, take(rows, order[BATCH:]), predict)
        note("Fresh images of the same site", take(rows, order[:BATCH]), seen)
        for other in (own for each, own in domains(root).items() if each != name):
            note("Another site", take(other, random.permutation(len(other["ids"]))[:BATCH]), seen)
    seen = remembered(sources, take(rows, slice(BATCH, None)), predict)
    for kind, new in altered(root, name) if alters else ():
        note(kind, new, seen)
    return {kind: np.mean(own) for kind, own in alarms.items()}


def show(title, found):
    """A column for each target, and a row for each figure that any of them has."""
    table = [[title, *found, "mean"]]
    for key in dict.fromkeys(key for own in found.values() for key in own):
        shares = [own.get(key) for own in found.values()]
        shares.append(np.mean([share for share in shares if share is not None]))
        table.append([key, *("" if share is None else f"{100 * share:.1f}" for share in shares)])
    print_table(table)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("shards", nargs="+")
    parser.add_argument("--unknown", nargs="+", default=[])
    parser.add_argument("--alter", nargs="+", default=[])
    arguments = parser.parse_args()
    if pairs := [word.split("=") for word in arguments.unknown]:
        show("%", {n: unknown(root, other, n) for root, other in pairs for n in domains(root)})
    targets = [(root, name) for root in arguments.shards for name in domains(root)]
    show("balanced accuracy", {name: without_sources(root, name) for root, name in targets})
    alarms = {name: drift(root, name, name in arguments.alter) for root, name in targets}
    show("batches that raised an alarm, %", alarms)


if __name__ == "__main__":
    main()

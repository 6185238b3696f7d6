"""Whether CMSS selects: beside source-only and DANN at several λ, where choosing should matter.

python -m benchmarks.source_selection SHARDS UNRELATED SCRATCH RECIPE data.target=NAME [key=value …]

UNRELATED is SHARDS:DOMAIN, a domain of other things. The cases are the data as it is, a target with
a third of the classes, and a further source of the unrelated images with random labels.
Useless images are those of the missing classes, or of that source.
"""

import random
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.data_sets import DataSet
from msda_dist.api import build_shards
from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import config_from_words
from msda_dist.engine.inference import predicting
from msda_dist.losses import source_weights
from msda_dist.runs.accuracy import accuracy
from tests.jobs import learner_for

CASES, UNRELATED = ("As it is", "Lacks classes", "An unrelated source"), "unrelated"
SEEDS, STRENGTHS, CMSS_STRENGTH = (0, 1, 2), (0.01, 0.1, 0.3, 1), 0.1


def build(case, images, unrelated, target, scratch):
    files = {path.relative_to(images): path for path in sorted(images.glob("*/*/*"))}
    classes = sorted({place.parts[1] for place in files})
    if case == "Lacks classes":
        kept = classes[::3]
        files = {p: f for p, f in files.items() if p.parts[0] != target or p.parts[1] in kept}
    if case == "An unrelated source":
        draws, sources = random.Random(0), sum(place.parts[0] != target for place in files)
        others = sorted(path for path in unrelated.rglob("*") if path.is_file())
        for number, path in enumerate(draws.sample(others, min(len(others), sources // 2))):
            files[Path(UNRELATED, draws.choice(classes), f"{number}{path.suffix}")] = path
    if not (shards := scratch / "shards").exists():
        for place, path in files.items():
            (link := scratch / "images" / place).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        build_shards(scratch / "images", shards)
    return shards


def trial(words):
    """The target's accuracy and, for CMSS, the weights' variance and the useless images' weight."""
    learner, variances, useless = learner_for(words), [], []
    method, splits = learner.method, learner.splits
    in_target = torch.tensor(learner.inference.over(splits.test, lambda _: {})["labels"])
    is_unrelated = torch.tensor([subset.domain == UNRELATED for subset in splits.labelled])
    scores = []
    if is_cmss := hasattr(method, "manager"):
        method.manager.register_forward_hook(lambda *given: scores.append(given[2].detach()))
    for step in range(learner.steps):
        learner.update(step, loaded := learner.loader.load(step))
        if is_cmss:
            weights, source = source_weights(scores.pop()), loaded["source"].fields()
            variances.append(weights.var(correction=0).item())
            is_useless = is_unrelated[source["domains"]] | ~torch.isin(source["labels"], in_target)
            useless += weights[is_useless].tolist()
    with predicting(method, None, full_precision=True):
        rows = learner.inference.over(
            splits.test, lambda images: {"predictions": method.predict(images)[0].argmax(1)}
        )
    return 100 * accuracy(rows), variances, useless


def over_seeds(words):
    trials = (trial([*words, f"train.seed={seed}"]) for seed in SEEDS)
    accuracies, variances, useless = zip(*trials, strict=True)
    return f"{np.mean(accuracies):.1f}", np.mean(variances, 0), np.concatenate(useless)


def row(words):
    others = [["method.name=source_only"]]
    others += [["method.name=dann", f"method.adversarial_weight={each}"] for each in STRENGTHS]
    accuracies = [over_seeds([*words, *own])[0] for own in others]
    cmss = ["method.name=cmss", f"method.adversarial_weight={CMSS_STRENGTH}"]
    accuracy, variances, useless = over_seeds([*words, *cmss])
    thirds = ", ".join(f"{third.mean():.2f}" for third in np.array_split(variances, 3))
    return [*accuracies, accuracy, thirds, f"{useless.mean():.2f}" if len(useless) else ""]


def main(shards, unrelated, scratch, *words):
    target = config_from_words([*words, "data.root=any"]).data.target
    other_shards, other_domain = unrelated.split(":")
    images, others = Path(scratch, "images"), Path(scratch, "others")
    data = DataSet(shards)
    data.write_domains(data.domains, images)
    DataSet(other_shards).write_domains([other_domain], others)
    header = ["", "source-only", *(f"DANN, λ = {each}" for each in STRENGTHS)]
    header += [f"CMSS, λ = {CMSS_STRENGTH}", "variance of `w`, by third", "useless images' weight"]
    table = [header]
    for case in CASES:
        root = build(case, images, others, target, Path(scratch, case))
        table.append([case, *row([*words, f"data.root={root}"])])
    print_table(table)


if __name__ == "__main__":
    main(*sys.argv[1:])

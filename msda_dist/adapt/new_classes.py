"""Classes that no source has, and that the model learns from the user's labels alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from msda_dist.adapt.candidates import Candidate
from msda_dist.adapt.label_tables import label_names
from msda_dist.data.names import clean_name
from msda_dist.errors import InputError
from msda_dist.features.options import ProbeOptions
from msda_dist.features.sources import SourceFeatures

MIN_LABELS = 3


def confirmed(names: Sequence[str], earlier: Sequence[str], known: Sequence[str]) -> list[str]:
    """The earlier new classes and those of `--new-class`, but for any that a source has."""
    found: list[str] = []
    for name in map(clean_name, [*earlier, *names]):
        if not name:
            raise InputError("--new-class needs a name.")
        if label_names([*known, *found]).find(name) is None:
            found.append(name)
    return found


def with_statistics_of_new_classes(
    candidate: Candidate, labels: Mapping[int, int], options: ProbeOptions
) -> Candidate:
    """Their labelled images join the sources', so that familiarity and `--from` know them too."""
    data, model = candidate.run.data, candidate.model
    sources, target = data.source_features(model, options), data.target_features(model, options)
    assert sources and target
    is_new = np.bincount(sources.labels, minlength=sources.classes) == 0
    rows = sorted(row for row, label in labels.items() if label < len(is_new) and is_new[label])
    images = data.splits.target.where(np.isin(np.arange(len(data.splits.target)), rows))
    # They stand in the first source, so they get its offset in place of the target's.
    of_first = (sources.features - sources.centred)[sources.domains == 0].mean(0)
    moved = of_first - target.offset(sources.class_prior)
    features = model.outputs(images).backbone_features * sources.scale + moved
    shares = np.bincount(candidate.predictions, minlength=len(is_new)) + 1.0
    prior = np.where(is_new, shares / shares.sum(), sources.class_prior)
    extended = SourceFeatures(
        np.concatenate([sources.features, features.astype(np.float32)]),
        np.concatenate([sources.labels, [labels[row] for row in rows]]),
        np.concatenate([sources.domains, np.zeros(len(rows), int)]),
        prior / prior.sum(),
        scale=sources.scale,
        options=sources.options,
    )
    return replace(candidate, model=replace(model, sources=extended, statistics=None))

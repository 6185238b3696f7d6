"""`msda drift`: comparing new images with those that a model was adapted to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.appearance import APPEARANCE_STATISTICS, appearance_statistics
from msda_dist.data.copies import copy_numbers
from msda_dist.data.images import content_hash
from msda_dist.engine.inference import concatenated
from msda_dist.errors import InputError, unknown
from msda_dist.features.grouping import rows_by, shares_by_name
from msda_dist.monitoring.clustered_samples import Grouping
from msda_dist.monitoring.drift import FEATURES, MIX, UNKNOWN, Batch, Change, Reference
from msda_dist.serving.loading import LoadedModel, statistics_of
from msda_dist.serving.predictor import model_outputs, over_images
from msda_dist.serving.reading import ImageFiles, ReadImage, image_files

FORMAT_VERSION = 1

_MIN_IMAGES, _MAX_IMAGES = 20, 100_000
_EXAMPLES = 10
_COLUMNS = "directions", "looks", "nearest", "familiarity", "predictions"
_ADAPT = "`msda adapt FOLDER --target NAME --from MODEL --out DIR`"
_ADVICE = {
    UNKNOWN: "Look at what `msda predict --unknown` finds. A new class needs labelled images.",
    MIX: "If the classes' shares should not have changed, label some images and run `msda eval`.",
    FEATURES: f"If the change is here to stay, adapt to the new images: {_ADAPT}.",
} | dict.fromkeys(APPEARANCE_STATISTICS, "Check the camera, its focus and the light.")
_NAME_THE_GROUPS = (
    "If the images come from a few slides, patients or videos, this may be chance. Give a table "
    "with the columns `path` and `group` in place of the folder."
)


def check_drift(
    model: LoadedModel, places: Sequence[Path], site: str | None, name_encoding: str | None
) -> dict[str, Any]:
    """What `msda drift --json` prints. Without a `site`, the one that fits best is compared."""
    references = statistics_of(model).sites
    if site is not None and site not in references:
        raise InputError("--site: " + unknown("site", site, references))
    with image_files(places, name_encoding, takes_table=True) as inputs:
        names, batch, copies = _measure(model, inputs)
    candidates = references if site is None else [site]
    changes = {name: references[name].changes(batch) for name in candidates}
    site = min(changes, key=lambda name: _misfit(changes[name]))
    drifts = [change for change in changes[site] if change.is_drift]
    examples = np.argsort(-drifts[0].by_image, kind="stable")[:_EXAMPLES] if drifts else range(0)
    advice = list(dict.fromkeys(_ADVICE[drift.kind] for drift in drifts))
    if drifts and not (batch.has_named_groups or Grouping(*references[site].grouping).is_given):
        advice.append(_NAME_THE_GROUPS)
    group_names = np.array([inputs.groups.get(name, "") for name in names], object)
    return {
        "format_version": FORMAT_VERSION,
        "drifted": bool(drifts),
        "site": site,
        "images": len(names) + copies,
        "copies": copies,
        "groups": len(set(batch.groups)),
        "reasons": [
            {"kind": drift.kind, "text": _reason(drift, model.classes)} for drift in drifts
        ],
        "most_changed": [names[row] for row in examples],
        "by_group": _by_group(group_names, batch, drifts, model.classes),
        "next": advice,
        "measures": {
            change.kind: {
                "before": float(change.before),
                "now": float(change.now),
                "size": float(change.size),
                "chance": float(change.p_value),
            }
            for change in changes[site]
        },
        "read": inputs.account.summary(),
        "warnings": [*inputs.warnings(), *_warnings(site, references[site], batch)],
    }


def _warnings(site: str, reference: Reference, batch: Batch) -> Iterator[str]:
    if (known := int(reference.counts.sum())) < _MIN_IMAGES:
        yield f"The model knows only {known} image(s) of '{site}', too few to rely on."
    if (distinct := len(batch.groups)) < _MIN_IMAGES:
        yield f"These are copies of only {distinct} image(s), too few to show a small change."
    if not reference.knows_likeness_in_groups(batch):
        yield (
            "One group cannot show how much groups differ, so it counts as one image, and only a "
            "gross change is found. Give a table with several groups."
        )
    elif Grouping(*reference.grouping).is_given and not batch.has_named_groups:
        yield (
            f"The images of '{site}' came in groups, so these are taken to come in groups of the "
            "same size. To be exact, give a table with the columns `path` and `group`."
        )


def _by_group(
    names: np.ndarray, batch: Batch, drifts: Sequence[Change], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """Each named group, by name, or with those first that show the first drift most."""
    groups = [rows for rows in rows_by(names) if names[rows[0]]]
    if drifts:
        groups.sort(key=lambda rows: -drifts[0].by_image[rows].mean())
    are_unknown = batch.are_unknown
    return [
        {
            "name": names[rows[0]],
            "images": len(rows),
            "predicted": shares_by_name(batch.predictions[rows], classes),
            "unknown_share": float(are_unknown[rows].mean()),
        }
        for rows in groups
    ]


def _measure(model: LoadedModel, inputs: ImageFiles) -> tuple[list[str], Batch, int]:
    """The images' names, what the drift tests need of them, and how many copies were left out."""
    if len(inputs.files) > _MAX_IMAGES:
        raise InputError(f"Found {len(inputs.files):,} images. Give {_MAX_IMAGES:,} at most.")
    contents: list[int] = []
    signatures: list[Any] = []

    def readable(images: Iterable[ReadImage]) -> Iterator[ReadImage]:
        for image in images:
            if not image.error:
                contents.append(content_hash(image.pixels))
                signatures.append(image.signature)
                yield image

    with inputs.reading(replace(model.reader, with_signatures=True)) as images:
        batches = list(over_images(model, readable(images), partial(_outputs, model)))
    if len(contents) < _MIN_IMAGES:
        raise inputs.refusal(
            f"Found {len(contents)} readable image(s) in {inputs.places}. Give {_MIN_IMAGES} at "
            "least, and 200 if you can."
        )
    copies = copy_numbers(np.stack(signatures), np.array(contents, np.uint64))
    kept, rows = np.sort(np.unique(copies, return_index=True)[1]), concatenated(batches)
    names = rows["names"][kept].tolist()
    numbers = {group: -1 - n for n, group in enumerate(dict.fromkeys(inputs.groups.values()))}
    groups = [numbers.get(inputs.groups.get(name, ""), row) for row, name in enumerate(names)]
    columns = {name: rows[name][kept] for name in _COLUMNS}
    batch = Batch(**columns, groups=np.array(groups), has_named_groups=bool(inputs.groups))
    return names, batch, len(contents) - len(kept)


def _outputs(model: LoadedModel, images: Tensor) -> dict[str, Tensor]:
    outputs = model_outputs(model, images)
    outputs |= {"looks": appearance_statistics(images), "predictions": outputs["logits"].argmax(1)}
    return {field: outputs[field] for field in _COLUMNS}


def _misfit(changes: list[Change]) -> tuple[bool, float]:
    """A sort key: sites without drift come first, and then those with the nearest features."""
    distance = next(change.size for change in changes if change.kind == FEATURES)
    return any(change.is_drift for change in changes), distance


def _reason(change: Change, classes: Sequence[str]) -> str:
    shares = f"{change.now:.0%} of the images, and was {change.before:.0%}"
    if change.kind == MIX:
        return f"The predicted class mix has changed: '{classes[change.label]}' is {shares}."
    if change.kind == UNKNOWN:
        return f"What is unfamiliar is {shares}."
    if change.kind == FEATURES:
        return (
            f"The images look different to the model: their features have moved by "
            f"{change.size:.0%} of a class's spread."
        )
    more = change.now / change.before - 1
    return f"The images' {change.kind} is {abs(more):.0%} {'higher' if more > 0 else 'lower'}."

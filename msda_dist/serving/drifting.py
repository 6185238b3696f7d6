"""`msda drift`: comparing new images with those that a model was adapted to."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from msda_dist.data.look import LOOKS, look_of
from msda_dist.data.oddities import OddityCounts
from msda_dist.data.sources.account import Account
from msda_dist.engine.inference import concatenated
from msda_dist.errors import InputError, unknown
from msda_dist.monitoring.drift import FEATURES, MIX, UNKNOWN, Batch, Change
from msda_dist.serving.model import Model, model_outputs, over_images, statistics_of
from msda_dist.serving.predicting import files_in, read_on_all_cores

FORMAT_VERSION = 1

_LEAST_IMAGES, _MOST_IMAGES, _SHOWN = 20, 100_000, 10
_ADAPT = "`msda adapt FOLDER --target NAME --from MODEL --out DIR`"
_NEXT = {
    UNKNOWN: "Look at what `msda predict --unknown` finds. A new class needs labelled images.",
    MIX: "If the classes' shares should not have changed, label some images and run `msda eval`.",
    FEATURES: f"If the change is here to stay, adapt to the new images: {_ADAPT}.",
} | dict.fromkeys(LOOKS, "Check the camera, its focus and the light.")


def check_drift(
    model: Model, places: Sequence[Path], site: str | None = None, name_encoding: str | None = None
) -> dict[str, Any]:
    """What `msda drift --json` prints. Without a `site`, the one that fits best is compared."""
    references, account, odd = statistics_of(model).sites, Account(), OddityCounts()
    if site is not None and site not in references:
        raise InputError("--site: " + unknown("site", site, references))
    names, batch = _read(model, places, name_encoding, account, odd)
    by_site = {n: own.changes(batch) for n, own in references.items() if site in (None, n)}
    site = min(by_site, key=lambda name: _misfit(by_site[name]))
    drifts = [change for change in by_site[site] if change.is_drift]
    ranked = np.argsort(-drifts[0].by_image, kind="stable")[:_SHOWN] if drifts else range(0)
    warnings = [*account.warnings(), *odd.warnings("this call")]
    if (known := int(references[site].counts.sum())) < _LEAST_IMAGES:
        warnings.append(f"The model knows only {known} image(s) of '{site}', too few to rely on.")
    return {
        "format_version": FORMAT_VERSION,
        "drifted": bool(drifts),
        "site": site,
        "images": len(names),
        "reasons": [{"kind": each.kind, "text": _reason(each, model.classes)} for each in drifts],
        "most_changed": [names[row] for row in ranked],
        "next": list(dict.fromkeys(_NEXT[each.kind] for each in drifts)),
        "measures": {
            each.kind: {key: float(getattr(each, key)) for key in ("before", "now", "size")}
            | {"chance": float(each.p_value)}
            for each in by_site[site]
        },
        "read": account.summary(),
        "warnings": warnings,
    }


def _read(
    model: Model,
    places: Sequence[Path],
    name_encoding: str | None,
    account: Account,
    odd: OddityCounts,
) -> tuple[list[str], Batch]:
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        files = list(files_in(places, Path(scratch), account, name_encoding))
        if len(files) > _MOST_IMAGES:
            raise InputError(f"Found {len(files):,} images. Give {_MOST_IMAGES:,} at most.")
        with read_on_all_cores(model, files, account, odd) as images:
            for rows in over_images(model, (each for each in images if not each.error), _outputs):
                found.append({key: rows[key] for key in ("names", *Batch._fields)})
    if (count := sum(len(rows["names"]) for rows in found)) < _LEAST_IMAGES:
        problem = (
            f"Found {count} readable image(s) in {', '.join(map(str, places))}. Give "
            f"{_LEAST_IMAGES} at least, and 200 if you can."
        )
        raise InputError("\n  ".join([problem, *account.warnings()]))
    rows = concatenated(found)
    return rows.pop("names").tolist(), Batch(**rows)


def _outputs(model: Model, images: Tensor) -> dict[str, Tensor]:
    found = model_outputs(model, images)
    return found | {"looks": look_of(images), "predictions": found["logits"].argmax(1)}


def _misfit(changes: list[Change]) -> tuple[bool, float]:
    distance = next(each.size for each in changes if each.kind == FEATURES)
    return any(each.is_drift for each in changes), distance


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

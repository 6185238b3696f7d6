"""What the user's labels do: they teach a model, measure it, and settle the verdict."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from msda_dist.adapting.candidates import TAUGHT, Candidate, Candidates
from msda_dist.adapting.folder import ADAPTED, SOURCE_ONLY
from msda_dist.adapting.labelled_metrics import LabelledSample, is_better, scores
from msda_dist.adapting.sites import measure_sites
from msda_dist.adapting.target import Target
from msda_dist.adapting.verdict import UNCERTAIN, Verdict, kind_of
from msda_dist.refitting.teaching import cross_validated
from msda_dist.settings import Values

_ENOUGH = 50
_LEAST_MISSES = 3
_ON_THE_MODEL = "class_shares", "collapse", "negative_transfer", "absent_classes"
"""The kinds of warning that were about the model without labels."""


def use_labels(
    verdict: Verdict,
    candidates: Candidates,
    labels: Mapping[int, int],
    target: Target,
) -> tuple[Candidate, Verdict]:
    """`labels` are by the target's row. An image of no class has `len(classes)`."""
    sample, unseen, classes = target.sample, target.unseen, target.classes
    chosen = candidates.named(verdict["candidate"])
    predicted = {name: candidates.named(name).predictions for name in candidates.names}
    known = {row: label for row, label in labels.items() if label < len(classes)}
    measuring = {row: labels[row] for row in sample.measuring if row in labels and unseen[row]}
    places = np.cumsum(unseen) - 1
    on_unseen = {int(places[row]): label for row, label in measuring.items()}
    labelled = LabelledSample(sample.strata[unseen], on_unseen) if measuring else None
    why = verdict["chosen_because"]
    if known:
        chosen, predicted[TAUGHT] = _taught(candidates, chosen, known)
        why = [f"It learnt from the labels of {len(known):,} target images, and from the sources."]
    own = {name: each[unseen] for name, each in predicted.items()}
    if labelled and (rivals := [n for n in own if is_better(labelled, own[n], own[chosen.name])]):
        best = max(rivals, key=lambda name: scores(labelled, own[name], classes)["macro_f1"])
        chosen, why = candidates.named(best), ["The labels show it to be clearly the best."]

    lost = _never_found(labels, predicted[chosen.name], chosen.predictions, classes)
    is_enough = len(measuring) >= min(_ENOUGH, len(sample.measuring) / 2)
    measured = _measured(labelled, own, chosen.name, verdict, classes) if labelled else None
    reasons = [*lost.values(), *_on_the_sample(measured, is_enough, chosen.name == TAUGHT)]
    warnings = verdict["warnings"]
    if chosen.name != verdict["candidate"] or is_enough:
        warnings = [each for each in warnings if each["kind"] not in _ON_THE_MODEL]
    is_sure = not lost and (is_enough or verdict["verdict"] != UNCERTAIN)
    verdict = verdict | {
        "verdict": kind_of(chosen.name) if is_sure else UNCERTAIN,
        "model": kind_of(chosen.name),
        "candidate": chosen.name,
        "usable": not lost,
        "reasons": reasons,
        "chosen_because": why,
        "warnings": [*({"kind": "never_found", "text": text} for text in lost.values()), *warnings],
        "measured": measured,
        "labels": {"given": len(labels), "trained_on": len(known) * (chosen.name == TAUGHT)},
    }
    if "sites" in verdict:
        sites = {name: flags & unseen for name, flags in target.sites.items()}
        held_out = predicted[chosen.name]
        verdict = measure_sites(verdict, held_out, measuring, sample.strata, sites, classes)
    return chosen, verdict


def _taught(
    candidates: Candidates, start: Candidate, labels: Mapping[int, int]
) -> tuple[Candidate, np.ndarray]:
    """Return it, and its predictions with cross-validated ones for the images that taught it."""
    outputs = start.outputs if start.outputs.features.shape[1] else candidates.outputs[SOURCE_ONLY]
    site = candidates.site_in(outputs.run)
    own = {int(np.searchsorted(candidates.rows, row)): label for row, label in labels.items()}
    taught = Candidate(TAUGHT, outputs, site.taught(own), site.sources.scale)
    predictions, held_out = taught.predictions.copy(), cross_validated(site, own)
    predictions[candidates.rows[list(held_out)]] = list(held_out.values())
    return taught, predictions


def _never_found(
    labels: Mapping[int, int], held_out: np.ndarray, exported: np.ndarray, classes: Sequence[str]
) -> dict[str, str]:
    """One or two misses prove nothing, if the model finds the class among other images."""
    rows, truth, lost = np.array(list(labels)), np.array(list(labels.values())), {}
    elsewhere = np.delete(exported, rows)
    for label, name in enumerate(classes):
        own = rows[truth == label]
        is_proof = len(own) >= _LEAST_MISSES or label not in elsewhere
        if len(own) and is_proof and label not in held_out[own]:
            lost[name] = (
                f"The model finds none of the {len(own):,} labelled image(s) of '{name}', so it "
                "cannot be used for that class. Label more of them."
            )
    return lost


def _measured(
    labelled: LabelledSample,
    predictions: Mapping[str, np.ndarray],
    exported: str,
    before: Verdict,
    classes: Sequence[str],
) -> Values:
    """`source_only` and `adapted` hold the exported model's scores if it is of that kind."""
    each = {name: scores(labelled, own, classes) for name, own in predictions.items()}
    kinds = {SOURCE_ONLY: SOURCE_ONLY, ADAPTED: ADAPTED, before["model"]: before["candidate"]}
    kinds[kind_of(exported)] = exported
    first, second = (predictions[kinds[kind]] for kind in (SOURCE_ONLY, ADAPTED))
    confusion = np.zeros((len(classes) + 1, len(classes)), int)
    np.add.at(confusion, (labelled.labels, predictions[exported][labelled.rows]), 1)
    summary = "accuracy", "balanced_accuracy", "macro_f1"
    return {
        "labelled": len(labelled.rows),
        "is_close": not (is_better(labelled, first, second) or is_better(labelled, second, first)),
        **{kind: each[name] for kind, name in kinds.items()},
        "candidates": {name: {key: own[key] for key in summary} for name, own in each.items()},
        "confusion": confusion.tolist(),
    }


def _on_the_sample(measured: Values | None, is_enough: bool, is_taught: bool) -> Iterator[str]:
    if not measured:
        yield "Only the sample's labels can measure the model, and it has none yet."
        return
    how = ", each by a model that had not learnt from it" * is_taught
    yield f"It was measured on {measured['labelled']:,} labelled images of the sample{how}."
    if not is_enough:
        yield "Those are too few to settle it. Label more of the sample."

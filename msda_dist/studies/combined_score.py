"""The score by which `select=auto` compares the settings of one method.

Each of its parts has a blind spot that the others cover. Source accuracy does not see the target.
ClassAMI rises with any tight clusters, right or wrong. Agreement favours the commonest behaviour.
"""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from msda_dist.runs import snapshots

NAME = "combined"
MEANING = (
    "source accuracy and, where a method has three candidates or more, ClassAMI and their "
    "agreement with each other"
)

Parts = dict[str, float]


def parts_of_a_run(scores: Mapping[str, float], snapshot: Path | None) -> Parts:
    """Without a hold-out, source accuracy is that of the training images in the `snapshot`."""
    parts = {key: scores[key] for key in ("source_validation", "class_ami") if key in scores}
    if snapshot and "source_validation" not in parts:
        taken = snapshots.read(snapshot, ["domains", "labels", "probabilities"])
        if len(labels := taken.source("labels")):
            right = taken.source("probabilities").argmax(1) == labels
            parts["source_accuracy"] = float(right.mean())
    return parts


def combine(parts: Mapping[str, Parts], candidates: int) -> dict[str, float]:
    """The score of each trial, by name. A part that one of them lacks is left out for all.

    Two candidates agree with each other equally, so nothing would check their ClassAMI. Source
    accuracy alone compares them.
    """
    shared = set.intersection(*map(set, parts.values()))
    if candidates < 3:
        shared = shared - {"class_ami", "agreement"} or shared
    keys = sorted(shared)
    return {name: fmean(each[key] for key in keys) for name, each in parts.items() if keys}

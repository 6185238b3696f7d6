"""Folders of `msda adapt` from earlier releases: their model, sample, labels and outputs."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msda_dist.errors import InputError

LABELS = "labels.json"
PINNED_BECAUSE = (
    "An earlier release chose this model, and it stays until labels or data change. To choose "
    "again, delete model/."
)


def pinned_run_id(
    exported: Mapping[str, Any] | None, verdict: Mapping[str, Any] | None
) -> str | None:
    """The run that the first release exported, for as long as that is the folder's model.

    Its export had no verdict. The second release marked such a model by its reason alone.
    """
    verdict = verdict or {}
    is_marked = verdict.get("is_pinned") or verdict.get("chosen_because") == [PINNED_BECAUSE]
    if exported and (is_marked or "verdict" not in exported):
        return exported["training"]["run_id"]
    return None


def fingerprints_of_run(record: Mapping[str, Any] | None) -> dict[str, str]:
    """A plan did not record its domains' fingerprints. Its first run's identity has them."""
    identity, prefix = (record or {}).get("identity", {}), "shards of "
    return {k.removeprefix(prefix): v for k, v in identity.items() if k.startswith(prefix)}


def remove_outputs(out: Path) -> None:
    """`outputs/` held copies of the runs' outputs, which the feature cache now serves."""
    if (out / "outputs/source_only/outputs.json").exists():
        shutil.rmtree(out / "outputs", ignore_errors=True)


def sample_record(
    record: dict[str, Any],
    copies: Path,
    contents: Sequence[int],
    rows_showing: Callable[[Path], Sequence[int]],
) -> dict[str, Any]:
    """The first release stored rows of the target. They hold if the copies still show those."""
    if "contents" in record:
        return record
    listed, holds = [], len(record["strata"]) == len(contents)
    for number, row in enumerate(record["rows"], 1):
        files = sorted(copies.glob(f"{number:03d}.*"))
        shown = rows_showing(files[0]) if files else []
        holds = holds and row in shown
        path = f"{copies.name}/{files[0].name if files else number}"
        listed.append({"path": path, "content": contents[shown[0]] if shown else 0})
    return {
        "contents": contents if holds else [],
        "strata": record["strata"] if holds else [],
        "listed": [image | {"at_random": holds} for image in listed],
    }


class GivenFile(NamedTuple):
    name: str
    labels: dict[str, str]
    """By content id."""
    holding: set[str]
    """The images whose label has not been changed in `sample.csv` since."""


def given_files(
    stored: Mapping[str, Any], path: Path, in_sample: Mapping[str, str], to_id: Callable[[Any], str]
) -> Iterator[GivenFile]:
    """`labels.json` kept each file's labels, with those that `sample.csv` had at that time."""
    try:
        for name, file in stored["files"].items():
            labels = {to_id(content): label for content, label in file["labels"].items()}
            then = {to_id(content): label for content, label in file["sample_then"].items()}
            if not all(isinstance(label, str) for label in labels.values()):
                raise TypeError
            holding = {image for image in labels if in_sample.get(image) in (None, then.get(image))}
            yield GivenFile(name, labels, holding)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. It holds labels of yours: restore it.") from None

"""Finished runs side by side: a row per method, a column per target."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev

from msda_dist.errors import InputError
from msda_dist.runs.folder import RECORD, RESULT, RunFolder, differences

_VARIES_WITHIN_A_ROW = ("data.target", "data.sources", "train.seed", "shards of ")


def accuracy_table(places: Iterable[Path]) -> list[list[str]]:
    """Rows of text, the header first, for the runs in or below `places`.

    Runs share a row only if they differ in nothing but target and seed.
    """
    places = list(places)
    paths = {path.parent.resolve() for place in places for path in place.rglob(RESULT)}
    cells: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    settings: dict[str, dict] = {}
    for folder in map(RunFolder, sorted(paths, key=lambda path: (path / RESULT).stat().st_mtime)):
        record = folder.read(RECORD)
        result = folder.read(RESULT) if record else None
        if not record or not result or result["target"]["accuracy"] is None:
            continue
        config = record["config"]
        label = config["run.name"] or record["identity"]["method.name"]
        label += " (trained on target labels)" if result["oracle"] else ""
        own = {
            k: v for k, v in record["identity"].items() if not k.startswith(_VARIES_WITHIN_A_ROW)
        }
        own["data.root"] = config["data.root"]
        if changes := differences(settings.setdefault(label, own), own):
            shown = config | own
            label += f" ({', '.join(f'{key}={shown.get(key)}' for key in _keys(changes))})"
        cell = cells[label][config["data.target"]]
        cell[config["train.seed"]] = 100 * result["target"]["accuracy"]
    if not cells:
        where = ", ".join(map(str, places))
        raise InputError(f"Found no finished run with a labelled target in {where}.")

    targets = sorted({target for row in cells.values() for target in row})
    table = [["accuracy, %", *targets, "mean"]]
    for label, row in cells.items():
        seeds = [list(row[target].values()) for target in targets]
        mean = f"{fmean(map(fmean, seeds)):.1f}" if all(seeds) else ""
        table.append([label, *map(_cell, seeds), mean])
    return table if len(targets) > 1 else [row[:-1] for row in table]


def _keys(changes: list[str]) -> list[str]:
    return [change.partition(":")[0] for change in changes]


def _cell(seeds: list[float]) -> str:
    if len(seeds) > 1:
        return f"{fmean(seeds):.1f} ± {stdev(seeds):.1f}"
    return f"{seeds[0]:.1f}" if seeds else ""

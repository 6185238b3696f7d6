"""The settings in which the rows of a table differ, so that a reader can judge its fairness."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msda_dist.config.schema import ONLY_WITH, added_to_config, is_harmless
from msda_dist.settings import Values

Differences = dict[str, dict[str, list[str]]]
"""By key and then by its value as text, the rows that have that value."""

_NOT_COMPARED = "method.name", "data.target", "train.seed"


def differing_settings(rows: Mapping[str, Sequence[Values]]) -> Differences:
    """`rows` has the dotted config of each of a row's runs. Runs are compared within a target.

    A method's option counts among the rows that have it.
    """
    settings = {label: list(map(_settings, configs)) for label, configs in rows.items()}
    seen = defaultdict(set)
    for label, configs in rows.items():
        for config, run in zip(configs, settings[label], strict=True):
            for key, value in run.items():
                seen[key, config["data.target"]].add(value)
    found: Differences = {}
    for key in sorted({key for (key, _), values in seen.items() if len(values) > 1}):
        found[key] = {}
        for label, runs in settings.items():
            if values := dict.fromkeys(run[key] for run in runs if key in run):
                found[key].setdefault(" or ".join(values), []).append(label)
    return found


def _settings(config: Values) -> dict[str, str]:
    without_effect = [
        key for key, (other, value) in ONLY_WITH.items() if config.get(other) != value
    ]
    return {
        key: _as_text(value)
        for key, value in (added_to_config() | config).items()
        if (key == "data.root" or not is_harmless(key))
        and key not in (*_NOT_COMPARED, *without_effect)
    }


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # A default may be written 1, and the same value be typed 1.0.
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

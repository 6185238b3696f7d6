"""Studies and plans of `msda adapt` from the first release, which stored no defaults."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import yaml


def with_defaults(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A `plan.json` or a `defaults.json`, with the first release's defaults if it has none."""
    if "defaults" in record:
        return record
    content = (files("msda_dist.storage.upgrades") / "first_defaults.yaml").read_bytes()
    return {**record, "defaults": yaml.safe_load(content)}

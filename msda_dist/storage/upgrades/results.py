"""A `result.json` without `shards`, which has the faults of its shards only in its warnings.

The patterns match what those releases wrote, whatever today's warnings say.
"""

import re
from collections.abc import Mapping
from typing import Any

_UNOFFICIAL_COPY = re.compile(r"not the official copy of .*?: (.*)\. `msda")
_WRONG_COUNT = re.compile(r"(\w+) has ([\d,]+) (?:(train|val|test) )?images, and should have")
_ENLARGED = re.compile(r"at most (\d+) px, which are enlarged")


def shards_of(result: Mapping[str, Any]) -> dict[str, Any]:
    """The result's `shards`. An older result gives only the sizes and counts that it warned of."""
    if "shards" in result:
        return result["shards"]
    warnings = "\n".join(result.get("warnings", ()))
    faults, enlarged = "; ".join(_UNOFFICIAL_COPY.findall(warnings)), _ENLARGED.search(warnings)
    counts: dict[str, dict[str, int]] = {}
    for domain, count, split in _WRONG_COUNT.findall(faults):
        counts.setdefault(domain, {})[split or "all"] = int(count.replace(",", ""))
    return {
        "stored_size": int(enlarged[1]) if enlarged else None,
        "counts": counts,
        "wrong_classes": "the lists give" in faults,
    }

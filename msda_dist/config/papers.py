"""The settings that the CMSS and the CMSDA paper state, which `--as-in` applies."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from msda_dist.settings import Values

_WHOLE_NETWORK = {"model.trainable_blocks": None, "model.frozen": None, "model.lora": 0}


@cache
def papers() -> dict[str, Any]:
    return yaml.safe_load((files("msda_dist.config") / "papers.yaml").read_bytes())


def stated_in(paper: str, benchmark: str | None, method: str) -> Values:
    """The paper's settings by dotted key. A baseline gets only its network and its batch."""
    stated = papers()[paper]
    values = stated["benchmarks"].get(benchmark, {})
    if "model.backbone" in values:
        values = _WHOLE_NETWORK | values
    if method in stated["methods"]:
        return values | stated["methods"][method]
    return {key: value for key, value in values.items() if not key.startswith("method.")}

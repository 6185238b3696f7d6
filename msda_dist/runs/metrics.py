"""`metrics.jsonl`: one object per logged step, each step once."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msda_dist.storage.stored_json import parse_json


def append(path: Path, line: Mapping[str, float]) -> None:
    """JSON has no NaN, so a value that is not finite is left out."""
    finite = {name: value for name, value in line.items() if math.isfinite(value)}
    with path.open("a") as file:
        file.write(json.dumps(finite) + "\n")


def read(path: Path, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Each whole line from `offset` on, with the offset of its end. A kill may tear the last."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for text in file:
            offset += len(text)
            try:
                line = parse_json(text)
            except ValueError:
                return
            if not (isinstance(line, dict) and isinstance(line.get("step"), int)):
                return
            if text.endswith(b"\n"):
                yield line, offset


def rewind(path: Path, step: int) -> None:
    """Drop what came after `step`, which the run is about to do again."""
    path.touch()
    os.truncate(path, max((end for line, end in read(path) if line["step"] <= step), default=0))

"""`failure.json`: why the latest start of a run failed. The next start deletes it."""

import json
import time
from collections.abc import Sequence

from msda_dist.errors import BadTraining, Failure
from msda_dist.runs.folder import FAILURE, FORMAT_VERSION, RunFolder
from msda_dist.storage.files import replacing


def write_first(
    folder: RunFolder,
    failure: Failure,
    ranks: Sequence[int],
    advice: str | None = None,
    traceback: str | None = None,
) -> None:
    """The first failure stays: the other ranks' failures follow from it."""
    fields = {"format_version": FORMAT_VERSION, "kind": "failed", "reason": str(failure)}
    fields |= {"step": None, "stop_on": None}
    if isinstance(failure, BadTraining):
        fields |= {"kind": failure.kind, "step": failure.step, "stop_on": failure.stop_on}
    fields |= {"ranks": list(ranks), "time": time.time(), "advice": advice, "traceback": traceback}
    if not (folder / FAILURE).exists():
        with replacing(folder / FAILURE, is_shared=True) as scratch:
            scratch.write_text(json.dumps(fields, indent=2) + "\n")

"""Under torchrun, the steps of `msda adapt` that one rank does for all."""

import os
import pickle
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from msda_dist.engine.world import attempt, fresh_store, rank_count
from msda_dist.errors import Failure

T = TypeVar("T")

_LONGEST = timedelta(days=7)
"""A build may take hours. If rank 0 dies instead, the launcher ends the others."""


def is_first_rank() -> bool:
    return rank_count() == 1 or os.environ["RANK"] == "0"


def on_first_rank(work: Callable[[], T]) -> T:
    """Rank 0 does `work` as a job of one. All ranks get its result, or raise its failure."""
    if rank_count() == 1:
        return work()
    store = fresh_store(_LONGEST)
    if is_first_rank():
        del os.environ["RANK"]
        try:
            store.set("result", pickle.dumps(result := attempt(work)))  # type: ignore[arg-type]
        finally:
            os.environ["RANK"] = "0"
    else:
        result = pickle.loads(store.get("result"))
    if isinstance(result, Failure):
        raise result
    return result

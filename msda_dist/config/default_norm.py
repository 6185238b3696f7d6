"""What `model.norm=auto` means. The batches alone decide, so the number of ranks does not."""

import math
from typing import Literal

from msda_dist.data.settings import DataSettings

AMPLE_GROUP = 8
"""The images that a ghost group should have of each batch. BatchNorm gets noisy with fewer."""


def default_norm(data: DataSettings, groups: int) -> Literal["ghost", "sync"]:
    """Ghost groups, if they are ample, and suit every smaller rank count that the batches allow.

    Both batches count even for a method that reads one, so that a table's rows share one norm.
    """
    common = math.gcd(data.source_batch, data.target_batch)
    is_ample = min(data.source_batch, data.target_batch) >= AMPLE_GROUP * groups
    rank_counts = [count for count in range(1, groups + 1) if common % count == 0]
    fits = common % groups == 0 and all(groups % count == 0 for count in rank_counts)
    return "ghost" if is_ample and fits else "sync"

"""The sample order alone: at ten times DomainNet's size, and shared among 64 nodes.

python -m benchmarks.order
"""

import resource
import time
from collections import OrderedDict

import numpy as np

from msda_dist.cli.tables import print_table
from msda_dist.data.loading.sampler import Sampler
from msda_dist.data.loading.subsets import Segment, Subset
from msda_dist.data.sources.descriptions import benchmark_called

SIZES = [sum(each.counts.values()) for each in benchmark_called("domainnet").domains.values()]


def parts_of(sizes, per_shard=1000):
    parts, first = [], 0
    for domain, size in enumerate(sizes):
        segments = (
            Segment((domain, start), range(min(per_shard, size - start)), first + start)
            for start in range(0, size, per_shard)
        )
        parts.append(Subset(str(domain), tuple(segments)))
        first += size
    return parts


def fetches_per_shard(sizes, nodes, lanes, cached=32, batch=4096):
    """In one pass, where each node starts empty and keeps its last `cached` shards."""
    parts = parts_of(sizes)
    order, fetches = Sampler(parts, batch, 0, "source", lanes, 4), 0
    for slots in np.split(np.arange(batch), nodes):
        cache = OrderedDict()
        for step in range(sum(sizes) // batch):
            for _, sample in order.samples(step, slots):
                fetches += sample.shard not in cache
                cache[sample.shard] = None
                cache.move_to_end(sample.shard)
                if len(cache) > cached:
                    cache.popitem(last=False)
    return fetches / sum(len(part.segments) for part in parts)


def one_late_pass(sizes, batch=1024):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    total, started = sum(sizes), time.perf_counter()
    order, seen = Sampler(parts_of(sizes), batch, 0, "source", 1, 4), np.zeros(total, np.uint8)
    order.samples(first := 39 * total // batch, range(batch))
    waited = time.perf_counter() - started
    for step in range(first, 40 * total // batch + 1):
        slots = [slot for slot in range(batch) if (step * batch + slot) // total == 39]
        np.add.at(seen, [sample.id for _, sample in order.samples(step, slots)], 1)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1e3
    return [
        ["Images", f"{total:,}"],
        ["Those that came exactly once in pass 40", f"{(seen == 1).sum():,}"],
        ["Seconds until that pass's first batch", f"{waited:.2f}"],
        ["MB, with this check's own byte for each image", f"{grown:.0f}"],
    ]


if __name__ == "__main__":
    print_table([["ten times DomainNet", ""], *one_late_pass([10 * size for size in SIZES])])
    rows = [[str(lanes), f"{fetches_per_shard(SIZES, 64, lanes):.2f}"] for lanes in (1, 64)]
    print_table([["`data.lanes`", "fetches of a shard in a pass"], *rows])

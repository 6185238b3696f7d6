"""`msda shards verify`"""

import argparse
from typing import Any

from msda_dist.errors import Failure, InputError
from msda_dist.progress import track


def register(actions: Any) -> None:
    parser = actions.add_parser("verify", help="check every shard against the manifest")
    parser.add_argument("root", metavar="DIR", help="a folder or URL of shards")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.data.store import open_store

    store = open_store(arguments.root)
    shards, problems = store.manifest.shards, []
    for shard in track(shards, len(shards), "Checking"):
        for file in (shard, shard.index):
            try:
                store.check(file)
            except Failure as failure:
                problems.append(str(failure))
    if problems:
        raise InputError("\n      ".join(problems))
    print(f"All {len(shards)} shards, with {sum(s.count for s in shards):,} images, are intact.")

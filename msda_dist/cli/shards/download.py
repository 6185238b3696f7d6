"""`msda shards download`"""

import argparse
import shlex
from pathlib import Path
from typing import Any

from msda_dist.cli.arguments import BENCHMARKS
from msda_dist.errors import Failure, InputError
from msda_dist.storage.files import typed_path


def register(actions: Any) -> None:
    parser = actions.add_parser(
        "download",
        help="fetch a benchmark, or say where to get it",
        description="Fetch the files that have a direct address. The same command again continues.",
    )
    parser.add_argument("name", metavar="NAME", help=BENCHMARKS)
    parser.add_argument("--out", metavar="DIR", help="(default: downloads/NAME)")
    parser.add_argument("--domains", default="", metavar="A,B", help="(default: all)")
    parser.add_argument("--mirror", metavar="URL", help="a server with the original's paths")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.data.sources.descriptions import benchmark_called
    from msda_dist.data.sources.download import addresses, fetch

    benchmark = benchmark_called(arguments.name)
    out = typed_path(arguments.out) if arguments.out else Path("downloads", benchmark.name)
    files = addresses(benchmark, arguments.domains.replace(",", " ").split(), arguments.mirror)
    print(f"{benchmark.title}: {benchmark.credit}.\nLicence: {benchmark.licence}")
    print(f"Its terms and its files: {benchmark.page}", flush=True)
    build = shlex.join(["msda", "shards", "build", str(out), "--benchmark", benchmark.name])
    then = f"Then run: {build} --out data/{benchmark.name}"
    if benchmark.by_hand:
        then = f"{benchmark.by_hand} in {out}. {then}"
    if not files:
        raise InputError(then)
    dead = []
    for name, url in files.items():
        if not (out / name).exists():
            print(f"Fetching {url}", flush=True)
            if problem := fetch(url, out / name):
                dead.append(f"{url} ({problem}): put a copy at {out / name}")
    if dead:
        raise Failure("\n  ".join(["Some addresses are dead or out of reach.", *dead, then]))
    print(f"All {len(files)} files with a direct address are in {out}. {then}")

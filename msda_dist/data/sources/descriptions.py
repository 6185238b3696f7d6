"""The benchmarks, as the files in `shards/` describe them."""

from functools import cache
from pathlib import Path
from typing import Literal

import yaml

from msda_dist.data.manifest import Protocol
from msda_dist.data.names import loose_key
from msda_dist.data.sources.matlab import ArrayPath
from msda_dist.errors import InputError, unknown
from msda_dist.settings import Settings

# A wheel has the files inside this package, and a checkout has them at its top.
_HERE = Path(__file__).parent
_FOLDER = _HERE / "shards" if (_HERE / "shards").is_dir() else _HERE.parents[2] / "shards"


class MatlabArrays(Settings):
    file: str
    images: ArrayPath
    labels: ArrayPath


class BenchmarkDomain(Settings):
    counts: dict[Literal["train", "val", "test", "all"], int]
    spellings: tuple[str, ...] = ()
    downloads: dict[str, str] = {}  # noqa: RUF012
    """Maps the name to save a file under to its path below the benchmark's `address`."""
    matlab: dict[Literal["train", "test"], MatlabArrays] = {}  # noqa: RUF012
    advice: str = ""
    """What to do when listed files are missing."""


class Benchmark(Settings):
    format_version: Literal[1]
    name: str
    title: str
    spellings: tuple[str, ...] = ()
    credit: str
    licence: str
    page: str
    address: str = ""
    by_hand: str = ""
    """Tells the user which files have no direct address, and where to put them."""
    protocol: Protocol
    size: int
    lists: Literal["needed", "used", "ignored"] = "ignored"
    list_folder: str = ""
    """The folder of its lists, needed if another benchmark has lists of the same names."""
    classes: tuple[str, ...] = ()
    """The classes in label order. If this is empty, the lists give the names and the order."""
    class_spellings: dict[str, str] = {}  # noqa: RUF012
    class_count: int = 0
    classes_sha256: str = ""
    """The hash of the names that the lists should give, in label order, joined by line feeds."""
    domains: dict[str, BenchmarkDomain]

    def domain_called(self, word: str) -> str | None:
        for name, domain in self.domains.items():
            if loose_key(word) in map(loose_key, (name, *domain.spellings)):
                return name
        return None


@cache
def benchmarks() -> dict[str, Benchmark]:
    described = (yaml.safe_load(path.read_bytes()) for path in sorted(_FOLDER.glob("*.yaml")))
    return {fields["name"]: Benchmark(**fields) for fields in described}


def benchmark_called(word: str) -> Benchmark:
    for benchmark in benchmarks().values():
        if loose_key(word) in map(loose_key, (benchmark.name, *benchmark.spellings)):
            return benchmark
    raise InputError(unknown("benchmark", word, benchmarks()))

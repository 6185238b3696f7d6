"""`manifest.json` and the index beside each shard. `shards/README.md` describes the format."""

import json
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import PurePosixPath
from typing import Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from msda_dist.data.pixel_rule import PixelRule
from msda_dist.errors import InputError
from msda_dist.storage.files import check_version
from msda_dist.storage.upgrades.pixel_rules import upgrade_manifest

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
NO_LABEL = -1
NO_GROUP = 0
INDEX_ROW = np.dtype(
    [("offset", "<u8"), ("size", "<u4"), ("label", "<i4"), ("group", "<u8"), ("content", "<u8")]
)

Protocol = Literal["split", "whole"]
"""With `split`, a run adapts on `train` and is scored on `test`. With `whole`, both use all."""


class StoredFile(BaseModel, frozen=True):
    path: str
    size: PositiveInt
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @field_validator("path")
    @classmethod
    def _inside_the_folder(cls, path: str) -> str:
        if path.startswith("/") or ".." in PurePosixPath(path).parts or not path.isprintable():
            raise ValueError("must stay inside the shard folder")
        return path


class Shard(StoredFile, frozen=True):
    count: PositiveInt
    index: StoredFile

    @model_validator(mode="after")
    def _index_has_a_row_per_sample(self) -> Self:
        if self.index.size != self.count * INDEX_ROW.itemsize:
            raise ValueError(f"the count of {self.path} does not match its index")
        return self


class Split(BaseModel, frozen=True):
    class_counts: tuple[NonNegativeInt, ...]
    grouped: bool = False
    shards: tuple[Shard, ...] = Field(min_length=1)

    @property
    def count(self) -> int:
        return sum(shard.count for shard in self.shards)

    @property
    def labelled(self) -> int:
        return sum(self.class_counts)


class Domain(BaseModel, frozen=True):
    count: PositiveInt
    """The number of distinct files. One that is in two splits counts once."""
    origin: str
    """A hash of the files, paths, labels and groups that the domain was built from."""
    protocol: Protocol = "split"
    benchmark: str | None = None
    deviations: tuple[str, ...] = ()
    """How the domain differs from the benchmark's official copy."""
    pixels: PixelRule
    splits: dict[Literal["train", "val", "test"], Split] = Field(min_length=1)

    @field_serializer("pixels")
    def _stored_pixels(self, rule: PixelRule) -> dict[str, Any] | None:
        return rule.to_json()

    @property
    def labelled(self) -> int:
        return sum(split.labelled for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def with_classes(self, count: int) -> Self:
        """Pad the class counts with zeros, for a manifest that has gained classes."""
        splits = {
            name: split.model_copy(
                update={"class_counts": (*split.class_counts, *repeat(0, count))[:count]}
            )
            for name, split in self.splits.items()
        }
        return self.model_copy(update={"splits": splits})


class Manifest(BaseModel, frozen=True):
    format_version: PositiveInt
    stored_size: PositiveInt
    classes: tuple[str, ...]
    domains: dict[str, Domain] = Field(min_length=1)

    @model_validator(mode="after")
    def _counts_cover_the_classes(self) -> Self:
        for name, domain in self.domains.items():
            if any(len(s.class_counts) != len(self.classes) for s in domain.splits.values()):
                raise ValueError(f"the class counts of {name} do not match the classes")
        return self

    @property
    def shards(self) -> list[Shard]:
        return self.shards_of(self.domains)

    def shards_of(self, domains: Iterable[str]) -> list[Shard]:
        return [shard for name in domains for shard in self.domains[name].shards]

    def classes_of(self, domain: str) -> list[str]:
        splits = self.domains[domain].splits.values()
        return [
            name for n, name in enumerate(self.classes) if any(s.class_counts[n] for s in splits)
        ]

    def deviations(self, domains: Iterable[str]) -> Iterator[str]:
        """A warning for each benchmark of which `domains` are a wrong copy."""
        found: dict[str | None, list[str]] = {}
        for domain in (self.domains[name] for name in domains):
            found.setdefault(domain.benchmark, []).extend(domain.deviations)
        for benchmark, lines in found.items():
            if lines:
                yield (
                    f"This is not the official copy of {benchmark}, so results will not match "
                    f"published ones: {'; '.join(dict.fromkeys(lines))}. `msda shards download "
                    f"{benchmark}` says where to get it."
                )


def parse_manifest(content: bytes, where: str) -> Manifest:
    try:
        fields = json.loads(content)
        if isinstance(fields, dict):
            check_version(fields.get("format_version"), FORMAT_VERSION, where)
            fields = upgrade_manifest(fields)
        return Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".lstrip(": ")
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise InputError(f"{where} is damaged ({problem}). Copy it again, or rebuild the shards.")

"""All that a model remembers of its images: the content of `statistics.safetensors`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from msda_dist.errors import InputError, first_line
from msda_dist.features.prototypes import Prototypes
from msda_dist.features.sources import SourceFeatures
from msda_dist.monitoring.class_statistics import ClassStatistics
from msda_dist.monitoring.drift import Batch, Reference
from msda_dist.monitoring.familiarity import FamiliarityScale, outliers_are_unknown
from msda_dist.storage.files import check_version, write_bytes
from msda_dist.storage.stored_json import parse_json
from msda_dist.storage.upgrades.statistics import with_groups

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Statistics:
    sources: tuple[str, ...]
    """The source domains' names."""
    classes: ClassStatistics
    prototypes: Prototypes
    scale: FamiliarityScale
    sites: Mapping[str, Reference]
    """Each target site. Several are also there as one, under their names joined by commas."""

    @classmethod
    def fit(
        cls,
        source_names: Sequence[str],
        sources: SourceFeatures,
        target: Mapping[str, np.ndarray],
        sites: Mapping[str, np.ndarray],
        noise: np.ndarray,
    ) -> "Statistics":
        """`target` has `features`, `looks`, `predictions`, `groups` and `has_named_group`.

        `sites` has flags for its rows, and `noise` the features of blank and noisy images.
        """
        features, drops_outliers = target["features"] * sources.scale, outliers_are_unknown(sources)
        prototypes = Prototypes.fit(sources, features)
        scale = FamiliarityScale.fit(prototypes, features, noise * sources.scale, drops_outliers)
        directions = prototypes.directions(features)
        nearest = prototypes.nearest(directions)[0]
        familiarity = scale.familiarity(prototypes, features)
        columns = directions, target["looks"], nearest, familiarity, target["predictions"]
        references = {}
        for name, flags in sites.items():
            groups = target["groups"][flags], bool(target["has_named_group"][flags].any())
            batch = Batch(*(column[flags] for column in columns), *groups)  # type: ignore[call-arg]
            references[name] = Reference.fit(batch, sources.classes)
        return cls(tuple(source_names), ClassStatistics.fit(sources), prototypes, scale, references)

    def write(self, path: Path) -> None:
        groups: dict[str, Any] = {"classes": self.classes, "scale": self.scale}
        groups |= {"prototypes": self.prototypes}
        groups |= {f"sites.{n}": site for n, site in enumerate(self.sites.values())}
        arrays = {
            f"{group}.{name}": np.ascontiguousarray(values)
            for group, fields in groups.items()
            for name, values in fields._asdict().items()
        }
        del arrays["prototypes.axes"]
        about = {"format_version": FORMAT_VERSION, "sources": self.sources, "sites": [*self.sites]}
        write_bytes(path, save(arrays, {"about": json.dumps(about)}))

    @classmethod
    def read(cls, path: Path) -> "Statistics | None":
        if not path.exists():
            return None
        try:
            with safe_open(path, "numpy") as file:
                about = parse_json(file.metadata()["about"])
                check_version(about["format_version"], FORMAT_VERSION, str(path))
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            arrays = with_groups(arrays, about)
            arrays["prototypes.axes"] = arrays["classes.axes"]

            def group(kind: Any, name: str) -> Any:
                return kind(*(arrays[f"{name}.{field}"] for field in kind._fields))

            return cls(
                tuple(about["sources"]),
                group(ClassStatistics, "classes"),
                group(Prototypes, "prototypes"),
                group(FamiliarityScale, "scale"),
                {name: group(Reference, f"sites.{n}") for n, name in enumerate(about["sites"])},
            )
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Copy it again.") from None

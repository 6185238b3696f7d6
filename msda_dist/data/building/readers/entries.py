"""What the readers return for each image, and the context that they share during a build."""

from dataclasses import dataclass, field
from pathlib import Path

from msda_dist.data.building.readers.file_refs import FileRef


@dataclass(slots=True)
class Entry:
    original: FileRef
    domain: str
    split: str
    class_name: str | None
    path: str
    """The path that the shard records. Entries with the same domain and path are one image."""
    group: str | None = None


@dataclass
class ReadContext:
    scratch: Path
    out: Path
    """The build's output folder, which is never read as input."""
    domain: str | None = None
    """The domain of every image, if the user gave `--domain`."""
    images: Path | None = None
    """Where the paths in lists and tables start, if the user has said."""
    notes: list[str] = field(default_factory=list)
    by_folder: set[str] = field(default_factory=set)
    """Domains whose labels are folders' names, and so may be no labels at all."""
    irregular: set[str] = field(default_factory=set)
    """The domains of `by_folder` in which some image is not directly in a class folder."""

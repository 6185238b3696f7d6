"""What the readers find, and what they share while they look."""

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
    """As the shard records it. Entries of one domain with one path are one image."""
    group: str | None = None


@dataclass
class ReadContext:
    scratch: Path
    out: Path
    """Never read as input."""
    domain: str | None = None
    """The user's name for all that is read."""
    images: Path | None = None
    """Where the paths in lists and tables start, if the user has said."""
    notes: list[str] = field(default_factory=list)
    by_folder: set[str] = field(default_factory=set)
    """Domains whose labels are folders' names, and so may be no labels at all."""
    irregular: set[str] = field(default_factory=set)
    """Those of them that do not have every image directly in a class folder."""

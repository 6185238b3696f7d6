"""What a check is given: its folders, images to train on, and the machine to itself for a while."""

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CHECKS, ALONE = "checks.json", "alone"
"""The files in its folder through which a part speaks to the command."""


def write_json(path, content):
    """The file is whole at every moment."""
    (unfinished := path.with_name(f".{path.name}")).write_text(json.dumps(content, indent=2))
    unfinished.replace(path)


@dataclass(frozen=True)
class Host:
    out: Path
    """The part's folder. All that it holds goes into the archive of logs."""
    scratch: Path
    """Shared by the parts."""
    rehearsing: bool
    note: Callable[[dict], None] = lambda figures: None
    """Reports a check's figures so far, which stand if it fails or runs out of time."""

    @property
    def device(self):
        return "cpu" if self.rehearsing else "cuda"

    def photos(self, count):
        """A folder with so many `photos`, and their 256 px `shards`."""
        from filelock import FileLock

        from benchmarks.photos import draw_photos
        from msda_dist.data.building.pipeline import build_shards

        count = 128 if self.rehearsing else count
        folder = self.scratch / f"photos-{count}"
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                work = Path(tempfile.mkdtemp(dir=self.scratch))
                draw_photos(work / "photos", count, width=340)  # The shape of a camera's pictures.
                build_shards(work / "photos", work / "shards", size=256, workers=1 + count // 1024)
                work.rename(folder)
        return folder

    def words(self, photos):
        """What every job has: shards of so many photos, and nothing from a network."""
        words = [f"data.root={self.photos(photos) / 'shards'}", "data.target=d0"]
        words += ["model.pretrained=false", "tracking.enabled=false", "run.snapshots=0"]
        words += [f"engine.device={self.device}"]
        return [*words, "engine.compile_backend=aot_eager"] if self.rehearsing else words

    def log(self, name):
        return self.out / (re.sub(r"\W+", "-", name).strip("-") + ".log")

    def run_folder(self, name):
        return self.scratch / f"{self.out.name}-{self.log(name).stem}"

    @contextmanager
    def alone(self):
        """All other parts are paused. Yields a function that says whether they still are."""
        (request := self.out / ALONE).touch()
        try:
            yield request.exists
        finally:
            request.unlink(missing_ok=True)

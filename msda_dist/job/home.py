"""Where a job keeps its run: the local folder, the bucket behind it if any, and MLflow.

Only rank 0 calls these methods, so only its machine needs the folder.
"""

import hashlib
import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from msda_dist.config.resolving import as_recipe
from msda_dist.job.preparation import METHOD_SOURCE, Prepared
from msda_dist.runs import checkpoints, method_source, metrics
from msda_dist.runs.bucket import Bucket
from msda_dist.runs.display import Display
from msda_dist.runs.folder import CHECKPOINTS, CONFIG, METRICS, RESULT, RunFolder
from msda_dist.runs.tracking import mirroring
from msda_dist.storage import urls
from msda_dist.storage.files import write_bytes
from msda_dist.storage.remote import Remote, TransferFailed


class Home:
    def __init__(self, prepared: Prepared, display: Display, exits: ExitStack) -> None:
        self._prepared, self._display, self._exits = prepared, display, exits
        self.folder = RunFolder(_local_path(prepared))
        self._bucket: Bucket | None = None

    def __str__(self) -> str:
        return str(self._bucket.remote if self._bucket else self.folder.path)

    def open(self) -> dict[str, Any] | None:
        """Lock the folder and make it this run's. Returns the result, if the run has finished."""
        config = self._prepared.config
        if config.run.dir and urls.is_url(config.run.dir):
            self._bucket = Bucket(Remote(config.run.dir, config.storage), self.folder)
        self._exits.enter_context(self.folder.locked())
        if self._bucket:
            self._bucket.pull()
        self.folder.claim(config.public(), self._prepared.identity, self._prepared.steps)
        if (result := self.folder.read(RESULT)) is None:
            write_bytes(self.folder / CONFIG, as_recipe(config).encode())
            if config.kind.source:
                method_source.keep(self.folder, config.kind.source)
        if self._bucket:
            self._bucket.take_over()
            self._bucket.push()
        return result

    def resume(self) -> checkpoints.Checkpoint | None:
        """The latest sound checkpoint, with the log cut back to it and MLflow following."""
        checkpoint = checkpoints.load_latest(self.folder / CHECKPOINTS, self._display.warn)
        metrics.rewind(self.folder / METRICS, checkpoint.step if checkpoint else 0)
        tracking = self._prepared.config.tracking
        self._exits.enter_context(mirroring(self.folder.path, tracking, self._display.say))
        return checkpoint

    def push(self) -> None:
        if self._bucket:
            self._bucket.push()

    def try_push(self) -> None:
        """A bucket that is down is no reason to stop training. The next push catches up."""
        try:
            self.push()
        except TransferFailed as failure:
            self._display.warn(f"{failure} The checkpoint is safe on this machine's disk.")


def _local_path(prepared: Prepared) -> Path:
    config, folder = prepared.config, prepared.config.run.dir
    if folder and not urls.is_url(folder):
        return Path(folder)
    if folder:
        source = urls.public(folder).rstrip("/")
        name = source.rpartition("/")[2]
    else:
        # An edited method finds its folder again, and is told that it has changed.
        settings = {k: v for k, v in prepared.identity.items() if k != METHOD_SOURCE}
        source = json.dumps(settings, sort_keys=True)
        name = f"{config.kind.name}-{config.data.target}"
    safe = re.sub(r"[^\w-]+", "_", name)[:60]
    return Path("runs", f"{safe}-{hashlib.sha256(source.encode()).hexdigest()[:8]}").resolve()

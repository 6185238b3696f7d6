"""Files from the Hugging Face Hub, with progress that a log shows too."""

from pathlib import Path
from typing import Any

from msda_dist.progress import waiting


def hub_file(repository: str, file: str, revision: str | None) -> Path:
    """The file in this machine's cache, into which it is downloaded if need be."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """A download may have two: for the bytes that have come, and for those on the disk."""

        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, disable=True)
            wait.total = total and total - initial

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            wait.advance(max(0, self.n - wait.done))

    with waiting(f"Downloading {repository}") as wait:
        return Path(hf_hub_download(repository, file, revision=revision, tqdm_class=Bar))

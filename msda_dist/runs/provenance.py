"""What a run records of its origin when it starts: the time, the code and the images."""

import json
import subprocess
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

from msda_dist import __version__
from msda_dist.data.loading.splits import Splits

_CHECKOUT = Path(__file__).parents[2]
_GIT_SECONDS = 10


def at_start(splits: Splits) -> dict[str, Any]:
    """Fields for `run.json`. `images` counts each domain's images, by what they are used for."""
    uses = {
        "training": splits.labelled,
        "validation": splits.validation,
        "adaptation": [splits.target],
        "evaluation": [splits.test],
    }
    images = {use: {each.domain: len(each) for each in subsets} for use, subsets in uses.items()}
    return {"started": time.time(), "code": code_version(), "images": images}


def code_version(checkout: Path = _CHECKOUT) -> dict[str, Any]:
    """This package's version, and its commit if it is a checkout or pip took it from git.

    `modified` says whether a checkout's tracked files differ from that commit.
    """
    code: dict[str, Any] = {"version": __version__, "commit": None, "modified": None}
    if (checkout / ".git").exists():  # An installed copy may lie inside a user's own repository.
        with suppress(OSError, subprocess.SubprocessError):
            code["commit"] = _git(checkout, "rev-parse", "HEAD")
            code["modified"] = bool(_git(checkout, "status", "--porcelain", "--untracked-files=no"))
    else:
        with suppress(PackageNotFoundError):
            origin = json.loads(distribution("msda_dist").read_text("direct_url.json") or "{}")
            code["commit"] = origin.get("vcs_info", {}).get("commit_id")
    return code


def _git(checkout: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(checkout), *words]
    done = subprocess.run(
        command, capture_output=True, check=True, text=True, errors="replace", timeout=_GIT_SECONDS
    )
    return done.stdout.strip()

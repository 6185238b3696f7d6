"""Where the cluster check keeps its files."""

import os
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
WORK = Path(os.environ.get("MSDA_CLUSTER_WORK") or "/var/cache/msda-cluster-check").absolute()
"""Packages and image layers stay here between checks."""
BASE, DEBS, WHEELS = (WORK / "packages" / name for name in ("base", "debs", "wheels"))
LATEST = WORK / "latest"
"""The latest check's logs, volumes and cluster state."""

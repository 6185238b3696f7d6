"""Multi-source domain adaptation for image classifiers.

The public Python names are those in the `__all__` of the modules below. All else is private.
"""

import os

__version__ = "0.1.0"
__all__ = ["api", "conformance", "extending", "losses"]

# These libraries read their switch when first imported, which is always after this line.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

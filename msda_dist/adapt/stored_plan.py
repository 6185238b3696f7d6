"""`plan.json` may be another person's: it chooses no code to run, and no other place to write."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from msda_dist.adapt.folder import PLAN
from msda_dist.config import plugins
from msda_dist.data.building.pipeline import Reading
from msda_dist.errors import InputError
from msda_dist.runs import method_source
from msda_dist.runs.folder import RunFolder
from msda_dist.settings import Values
from msda_dist.storage.files import is_file

_OUTWARD: Values = {
    "tracking.enabled": False,
    "tracking.uri": None,
    "storage.cache_dir": None,
    "engine.deepspeed_config": None,
    "data.target_labels": None,
    "data.target_guesses": None,
}
"""The keys that lead out of the folder, with their values unless this command gives others."""


class _Options(BaseModel):
    gentle: bool
    minutes: float | None


class _Fields(BaseModel):
    target: str
    options: _Options
    minutes: float
    recipe: dict[str, Any]
    overrides: dict[str, Any]


def read_plan(out: Path, overrides: Values) -> dict[str, Any]:
    """The stored plan, or nothing. `overrides` are those of this command, which are trusted."""
    given = overrides.get("method.name")
    if isinstance(given, str) and _is_import_path(given):
        method_source.trust(os.fsencode(given))
    if not (stored := RunFolder(out).read(PLAN)):
        return {}
    try:
        method = _Fields.model_validate(stored).overrides.get("method.name")
        Reading(**stored.get("reading", {}))
    except (ValidationError, TypeError):
        raise InputError(f"{out / PLAN} is damaged. Restore it, or choose another --out.") from None
    if method and plugins.canonical(str(method)) != plugins.canonical(str(given)):
        _check_trusted(str(method), out / PLAN)
    return stored


def outward_settings(overrides: Mapping[str, Any]) -> Values:
    """What takes the place of any stored value for the keys that lead out of the folder."""
    return {key: overrides.get(key, value) for key, value in _OUTWARD.items()}


def _check_trusted(method: str, plan: Path) -> None:
    plugins.check_trusted(method, str(plan))
    if _is_import_path(method) and not method_source.is_trusted(os.fsencode(method)):
        raise InputError(
            f"{plan} names the Python module {method}, which has not trained on this machine. "
            f"Read it, and if you trust it set {method_source.TRUST}=1."
        )


def _is_import_path(method: str) -> bool:
    """Merely looking a module up runs its packages, so it is trusted by name and not by source."""
    place = plugins.canonical(method)
    files = [each for each in (place, place.rpartition(":")[0]) if each.endswith(".py")]
    is_ours = not plugins.is_plugin(method) or method in plugins.installed()
    return not (is_ours or any(map(is_file, files)))

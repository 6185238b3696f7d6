"""`plan.json` may be another person's: it chooses no code to run, and no other place to write."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PositiveFloat, ValidationError

from msda_dist.adapt.budget import Budget
from msda_dist.adapt.decision import Decision
from msda_dist.adapt.folder import PLAN, runs_in
from msda_dist.config import plugins
from msda_dist.config.defaults import Defaults
from msda_dist.data.building.pipeline import Reading
from msda_dist.errors import InputError
from msda_dist.runs import method_source
from msda_dist.runs.folder import RECORD, RunFolder
from msda_dist.settings import Values
from msda_dist.storage.files import is_file
from msda_dist.storage.upgrades.adapt import fingerprints_of_run

_OUTWARD: Values = {
    "tracking.enabled": False,
    "tracking.uri": None,
    "storage.cache_dir": None,
    "engine.deepspeed_config": None,
    "data.target_labels": None,
    "data.target_guesses": None,
}
"""The keys that lead out of the folder, with their values unless this command gives others."""


class Options(BaseModel):
    gentle: bool
    minutes: float | None


class StoredPlan(BaseModel):
    """The fields of `plan.json`, but for its defaults."""

    target: str
    options: Options
    minutes: float
    """The time that it was expected to take."""
    recipe: dict[str, Any]
    overrides: dict[str, Any]
    reading: dict[str, Any] = {}
    corrections: list[tuple[str, str, str]] = []
    """The path, the domain and the label of each source image that `--labels` has corrected."""
    new_classes: list[str] = []
    """Those that no source has, and `--new-class` has confirmed."""
    max_ms: PositiveFloat | None = None
    max_mb: PositiveFloat | None = None
    balances: bool | None = None
    """Whether the adapted run draws the target by source-only's guesses."""
    fingerprints: dict[str, str] | None = None
    """Of the domains that the plan was made for."""
    budget: Budget | None = None
    decision: Decision | None = None
    """None until the trials are done. There are none with `--from`."""
    superseded: str | None = None
    """The id of the first run of a smaller budget, which the present plan replaces."""


def read_plan(out: Path, overrides: Values) -> tuple[StoredPlan, Defaults] | None:
    """`overrides` are those of this command, which are trusted."""
    given = overrides.get("method.name")
    if isinstance(given, str) and _is_import_path(given):
        method_source.trust(os.fsencode(given))
    if not (fields := RunFolder(out).read(PLAN)):
        return None
    try:
        stored = StoredPlan.model_validate(fields)
        Reading(**stored.reading)
    except (ValidationError, TypeError):
        raise InputError(f"{out / PLAN} is damaged. Restore it, or choose another --out.") from None
    method = stored.overrides.get("method.name")
    if method and plugins.canonical(str(method)) != plugins.canonical(str(given)):
        _check_trusted(str(method), out / PLAN)
    if stored.fingerprints is None:
        stored.fingerprints = fingerprints_of_run(RunFolder(out / runs_in(out)[0]).read(RECORD))
    return stored, Defaults.stored_in(fields)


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

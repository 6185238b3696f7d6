"""The defaults that a study began with. Its folder may be another person's, so they are checked."""

from collections.abc import Iterator

from msda_dist.config.defaults import STUDY, Defaults
from msda_dist.config.schema import PATH_KEYS, flatten
from msda_dist.data.settings import DEMO_ROOT
from msda_dist.errors import InputError
from msda_dist.runs.folder import RunFolder
from msda_dist.studies.folder import DEFAULTS, TRIALS, StudyFolder
from msda_dist.studies.spec import todays_defaults


def stored_defaults(folder: StudyFolder) -> Defaults | None:
    """They count only once a trial has made progress."""
    if not any(RunFolder(path).has_progress() for path in (folder.path / TRIALS).glob("*")):
        return None
    defaults = Defaults.stored_in(RunFolder(folder.path).read(DEFAULTS) or {})
    if key := next(_foreign_keys(defaults), None):
        raise InputError(
            f"{folder.path / DEFAULTS} sets {key}, as no release does, so it has been edited. "
            "Restore it, or give --out a new folder."
        )
    return defaults


def _foreign_keys(defaults: Defaults) -> Iterator[str]:
    """No release's defaults list methods, or name a cluster or a file."""
    yield from sorted(
        defaults.values.get(STUDY, {}).keys() - todays_defaults().values[STUDY].keys()
    )
    for layer in (*defaults.values.values(), *defaults.recipes.values()):
        for key, value in flatten(layer):
            if key.endswith(PATH_KEYS) and isinstance(value, str) and value != DEMO_ROOT:
                yield key

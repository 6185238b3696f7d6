"""Finding the run that a command began earlier, though defaults and recipes have changed since.

The command is read again with the defaults that a stored run began with. If it then has that
run's identity, it is that run's command.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from msda_dist.config.defaults import Defaults
from msda_dist.config.resolving import replaced, resolved_with
from msda_dist.config.schema import Config
from msda_dist.data.loading.splits import make_splits
from msda_dist.errors import InputError
from msda_dist.job.ghost_groups import GROUPS, NORM, groups_were_typed
from msda_dist.job.passes import PASSES
from msda_dist.job.preparation import completed, identity_of, open_data
from msda_dist.job.run_storage import RUNS, default_folder, named_folder, settings_in
from msda_dist.runs import sync
from msda_dist.runs.folder import CONFIG, RECORD, RESULT, RunFolder
from msda_dist.settings import Values
from msda_dist.storage import urls
from msda_dist.storage.remote import Remote


@dataclass(frozen=True)
class StartedRun:
    defaults: Defaults
    kept: Values
    """The norm, groups and passes it began with, and its folder if the command would miss it."""
    notes: list[str]

    def config(self, given: Config) -> Config:
        return replaced(resolved_with(given, self.defaults), self.kept)


def find_started_run(config: Config) -> StartedRun | None:
    """The run with progress that `config` continues. Only rank 0 calls this; it writes nothing."""
    store = cache(lambda: open_data(config))

    @cache
    def settings_under(defaults: str) -> Values | None:
        with suppress(InputError):  # Then it is no run's command, or `prepare` will say why.
            old = resolved_with(config, Defaults.model_validate_json(defaults))
            oracle = old.method_class.trains_on_target_labels
            splits = make_splits(store(), old.data, old.train.seed, oracle)
            return settings_in(identity_of(completed(old, splits)[0], splits))
        return None

    found, given = [], config.command.defaults
    for record, elsewhere in _records(config):
        stored = settings_in(record["identity"])
        if groups_were_typed(config) and config.model.norm == "ghost" and GROUPS not in stored:
            continue  # Under its defaults the typed groups would have no effect.
        asked = stored if groups_were_typed(config) else settings_in(record.get("asked", stored))
        for defaults in Defaults.stored_in(record), given:
            if settings_under(defaults.model_dump_json()) in (stored, asked):
                kept = {key: stored[key] for key in (NORM, GROUPS) if key in stored}
                kept |= {PASSES: passes} if (passes := record["config"].get(PASSES)) else {}
                kept |= {"run.dir": str(elsewhere)} if elsewhere else {}
                notes = _notes(config, resolved_with(config, defaults), kept)
                found.append(StartedRun(defaults, kept, notes))
                break
    # Had a run with today's very settings been there first, the command would have begun no other.
    changed = (each for each in found if each.notes and "run.dir" not in each.kept)
    return next(changed, found[0] if found else None)


def _records(config: Config) -> Iterator[tuple[Values, Path | None]]:
    """The records of the runs with progress that could be this one.

    With each comes its folder, if the config alone would not lead there.
    """
    if place := config.run.dir:
        record = _record_of(RunFolder(named_folder(place)))
        if urls.is_url(place):
            record = sync.started_run(Remote(place, config.storage)) or record
        if record:
            yield record, None
        return
    for path in sorted(RUNS.glob(f"*/{RECORD}")):
        with suppress(InputError, OSError, KeyError):  # Another run's damage stops only that run.
            record = _record_of(folder := RunFolder(path.parent.resolve()))
            if record and folder.path == default_folder(record["identity"]):
                yield record, None
    if (file := config.command.file) and file.name == CONFIG:
        folder = RunFolder(file.parent)
        record = None if (folder / RESULT).exists() else _record_of(folder)
        if record and folder.path != default_folder(record["identity"]):
            yield record, folder.path


def _record_of(folder: RunFolder) -> Values | None:
    return folder.read(RECORD) if folder.has_progress() else None


def _notes(given: Config, old: Config, kept: Values) -> list[str]:
    now, before = (each.public() for each in (given, old))
    identity = {*given.identity(), *old.identity(), "train.epochs"}
    notes = []
    if changes := [k for k in before if k in identity and before[k] != now.get(k)]:
        pairs = (f"{k}={_as_text(before[k])} (now {_as_text(now.get(k))})" for k in changes)
        listed = ", ".join(pairs)
        notes.append(
            f"This run keeps the defaults and the recipe that it began with: {listed}. For a run "
            "with today's, set run.dir to a new folder."
        )
    if norm := [k for k in (NORM, GROUPS) if kept.get(k, before[k]) != before[k] and k in identity]:
        notes.append(f"This run keeps the {norm[0]}={kept[norm[0]]} that it began with.")
    if "run.dir" in kept:
        notes.append(
            f"This is the config of the unfinished run in {shlex.quote(kept['run.dir'])}, which "
            "continues. For a new run, set run.dir to a new folder."
        )
    return notes


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)

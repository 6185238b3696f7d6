"""Finding the run that a command began earlier, perhaps on another number of ranks.

A new run's norm, ghost groups and passes are fitted to its ranks, so they may differ from what its
command asks for; and `train.from` gets the step that was the parent's newest. `run.json` has both
identities, and a command that has either continues the run.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msda_dist.config.resolving import replaced
from msda_dist.config.schema import FROM, Config
from msda_dist.data.loading.splits import make_splits
from msda_dist.errors import InputError
from msda_dist.job.branching import how_to_branch
from msda_dist.job.ghost_groups import GROUPS, NORM, groups_were_typed
from msda_dist.job.passes import PASSES
from msda_dist.job.preparation import completed, identity_of, open_data
from msda_dist.job.run_storage import (
    RUNS,
    SHARDS_OF,
    default_folder,
    how_to_continue,
    named_folder,
    settings_in,
)
from msda_dist.runs import sync
from msda_dist.runs.display import Display
from msda_dist.runs.folder import CONFIG, RECORD, RESULT, RunFolder, changed_keys, differences
from msda_dist.runs.stored_run import StoredRun, split_step, with_step
from msda_dist.settings import Values
from msda_dist.storage import urls
from msda_dist.storage.copies import shown
from msda_dist.storage.remote import Remote

_ANOTHER_EXPERIMENT = "method.name", "data.target", "data.sources", "train.seed", FROM
"""A run that differs in one of these was begun by another command, whatever the defaults."""


@dataclass(frozen=True)
class StartedRun:
    kept: Values
    """The run's norm, groups, passes and parent's step, and its folder if that must be named."""
    notes: list[str]
    place: str
    record: Values

    def config(self, given: Config) -> Config:
        return replaced(given, self.kept)


class _Candidate(NamedTuple):
    folder: RunFolder
    record: Values
    needs_run_dir: bool = False
    """Whether the command alone would lead to another folder."""


def find_started_run(config: Config) -> StartedRun | None:
    """The run with progress that `config` continues. Only rank 0 calls this; it writes nothing."""
    if not (candidates := list(_candidates(config))):
        return None
    try:
        oracle = config.method_class.trains_on_target_labels
        splits = make_splits(open_data(config), config.data, config.train.seed, oracle)
        whole = completed(config, splits)[0]
        settings = settings_in(identity_of(whole, splits))
    except InputError:  # `prepare` meets the same error, and reports it on every rank.
        return None
    # A fitted run comes first: the command would not have begun it beside an exact match.
    for identity in "asked", "identity":
        for candidate in candidates:
            record = candidate.record
            has_other_groups = record["identity"].get(GROUPS) != settings.get(GROUPS)
            if has_other_groups and groups_were_typed(config):
                continue
            if settings_in(record.get(identity, {})) == settings:
                return _started_run(config, candidate)
    if not config.run.dir:  # With one, `RunStorage` refuses the command.
        for candidate in candidates:
            _warn_if_left_behind(
                whole, config.command.given_keys, settings, splits.classes, candidate
            )
    return None


def _candidates(config: Config) -> Iterator[_Candidate]:
    """The runs with progress that `config` could continue."""
    if place := config.run.dir:
        folder = RunFolder(named_folder(place))
        record = folder.started_run()
        if urls.is_url(place):
            record = sync.started_run(Remote(place, config.storage)) or record
        if record:
            yield _Candidate(folder, record)
        return
    for path in sorted(RUNS.glob(f"*/{RECORD}")):
        folder = RunFolder(path.parent.resolve())
        with suppress(InputError, OSError, KeyError):  # A damaged run stops no other run.
            record = folder.started_run()
            if record and folder.path == default_folder(record["identity"]):
                yield _Candidate(folder, record)
    if (file := config.command.file) and _is_stored_config(config):
        folder = RunFolder(file.parent)
        record = None if (folder / RESULT).exists() else folder.started_run()
        if record and folder.path != default_folder(record["identity"]):
            yield _Candidate(folder, record, needs_run_dir=True)


def _is_stored_config(config: Config) -> bool:
    return bool(config.command.file and config.command.file.name == CONFIG)


def _warn_if_left_behind(
    config: Config,
    given_keys: set[str],
    settings: Values,
    classes: tuple[str, ...],
    candidate: _Candidate,
) -> None:
    """A default folder is named after the settings, so a changed default leads to a new one.

    The command may then have begun any unfinished run that differs only in keys that it leaves out.
    """
    folder, record, _ = candidate
    omitted = config.before_added()
    stored = omitted | settings_in(record.get("asked") or record["identity"])
    given = omitted | settings
    chosen = {*_ANOTHER_EXPERIMENT, *given_keys}
    if "train.epochs" in chosen:
        chosen.add("train.steps")
    keys = changed_keys(stored, given)
    is_another_command = any(key in chosen or key.startswith(SHARDS_OF) for key in keys)
    if keys and not is_another_command and not (folder / RESULT).exists():
        changes = "".join(f"  {line}\n" for line in differences(stored, given))
        Display(shown=True).warn(
            f"This starts a new run. The unfinished run in {folder.path} differs only in settings "
            f"that you did not give:\n{changes}"
            + how_to_continue(folder, record, config, is_same_data=True)
            + f"\n{how_to_branch(str(folder.path), config, settings, classes)}"
        )


def _started_run(config: Config, candidate: _Candidate) -> StartedRun:
    folder, record, needs_run_dir = candidate
    identity, given = record["identity"], config.public()
    kept = {key: identity[key] for key in (NORM, GROUPS) if key in identity}
    notes = [
        f"This run keeps the {key}={value} that it began with."
        for key, value in kept.items()
        if value != given[key]
    ]
    if passes := record["config"].get(PASSES):
        kept[PASSES] = passes
    if needs_run_dir:
        kept["run.dir"] = str(folder.path)
        notes.append(
            f"This is the config of the unfinished run in {folder.path}, which "
            "continues. For a new run, set run.dir to a new folder."
        )
    if parent := record.get("parent"):
        place, step = split_step(config.train.parent or "")
        kept[FROM] = with_step(place, parent["step"])
        if step != parent["step"]:
            notes.append(f"This run began at step {parent['step']} of {parent['run']}.")
        if not _is_stored_config(config) and StoredRun.open(place).record["id"] != parent["id"]:
            raise InputError(
                f"{folder.path} branched from an earlier run in {parent['run']}, not from the one "
                "that is there now. For a branch of that one, set run.dir to a new folder. "
                + how_to_continue(folder, record, config, is_same_data=True)
            )
    return StartedRun(kept, notes, shown(config.run.dir or folder.path), record)

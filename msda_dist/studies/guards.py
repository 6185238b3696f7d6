"""Which trials `run.stop_on` may end, and which of them need not run again."""

from msda_dist.config.schema import Config
from msda_dist.runs.reader import RunReader
from msda_dist.studies.folder import Study, StudyFolder, Trial
from msda_dist.studies.planning import Planner

_GUARD_BY_FAULT = {"diverged": "divergence", "collapsed": "collapse"}


def guards_of(config: Config, study: Study) -> tuple[str, ...]:
    """A trial's `run.stop_on`."""
    is_given = "run.stop_on" in config.command.given_keys
    return tuple(_GUARD_BY_FAULT.values() if study.guarded and not is_given else config.run.stop_on)


def trials_over(planner: Planner, study: Study, folder: StudyFolder) -> set[str]:
    """The names of the trials with nothing left to run. A guard would stop one again.

    A search gives up a whole candidate when a guard stops one of its trials, since it cannot win.
    """

    def was_stopped(trial: Trial) -> bool:
        guard = _GUARD_BY_FAULT.get(RunReader(folder.of(trial)).failure.get("kind", ""))
        return guard in guards_of(planner.configs[trial.name], study)

    over: set[str] = set()
    for row in study.rows:
        for candidate in row.candidates:
            unfinished = [trial for trial in candidate.trials if not folder.is_finished(trial)]
            left = [trial for trial in unfinished if not was_stopped(trial)]
            if candidate.stopped or (row.kind == "space" and len(left) < len(unfinished)):
                left = []
            over.update(trial.name for trial in candidate.trials if trial not in left)
    return over

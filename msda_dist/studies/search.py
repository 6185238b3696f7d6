"""Drawing a search's next point from the earlier candidates alone, so a search has no state."""

from collections.abc import Mapping, Sequence
from typing import Any

from msda_dist.randomness import key
from msda_dist.settings import Values
from msda_dist.studies.folder import Candidate
from msda_dist.studies.spec import Range, Search

Space = Mapping[str, Range | list[Any]]
Point = dict[str, float]


def draw(
    space: Space, search: Search, earlier: Sequence[Candidate], scores: Sequence[float | None]
) -> Point:
    """`scores` are the final ones of the `earlier` candidates. A random search needs none."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = key(search.seed, len(earlier)) % 2**32
    sampler = optuna.samplers.RandomSampler(seed)
    if search.algorithm == "optuna":
        startup_trials = min(10, max(2, search.trials // 3))
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trials)
    distributions = {name: _distribution(axis) for name, axis in space.items()}
    study = optuna.create_study(direction="maximize", sampler=sampler)
    states = optuna.trial.TrialState
    for candidate, score in zip(earlier, scores, strict=False):
        if score is not None or candidate.stopped:
            trial = optuna.trial.create_trial(
                state=states.PRUNED if score is None else states.COMPLETE,
                value=score,
                params=candidate.point,
                distributions=distributions,
                intermediate_values=dict(enumerate(candidate.rungs)),
            )
            study.add_trial(trial)
    return study.ask(distributions).params


def values_at(space: Space, point: Point) -> Values:
    def value(axis: Range | list[Any], number: float) -> Any:
        if not isinstance(axis, Range):
            return axis[int(number)]
        return round(number) if axis.integer else float(f"{number:.6g}")

    return {name: value(axis, point[name]) for name, axis in space.items()}


def low_end(space: Space) -> Point:
    return {name: getattr(axis, "low", 0) for name, axis in space.items()}


def extremes(space: Space) -> list[Values]:
    """Each choice, and each end of each range, with the other keys at their low ends."""
    return [
        values_at(space, low_end(space) | {name: number})
        for name, axis in space.items()
        for number in ((axis.low, axis.high) if isinstance(axis, Range) else range(len(axis)))
    ]


def _distribution(axis: Range | list[Any]) -> Any:
    from optuna import distributions

    if not isinstance(axis, Range):
        return distributions.CategoricalDistribution(range(len(axis)))
    if axis.integer:
        return distributions.IntDistribution(round(axis.low), round(axis.high), axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, axis.log)

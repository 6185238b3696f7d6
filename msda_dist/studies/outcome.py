"""A study's outcome in words. The console, the report, `best.yaml` and MLflow all show these."""

from collections.abc import Sequence

from msda_dist.studies.folder import Trial
from msda_dist.studies.results import COMBINED, Choice, StudyResults

_MAX_LISTED = 10


def winner_in_words(results: StudyResults) -> list[str]:
    """Lines on the winner. The first names the winner, and the score that chose it."""
    if not (ranking := results.ranking()):
        return [_why_no_winner(results)]
    (row, winner), reasons = ranking[0], []
    rows = [other for other in results.study.rows if not other.trains_on_target_labels]
    is_auto = results.among_settings != results.among_methods
    rivals = {
        (other.method, candidate.trials[0].name)
        for other in rows
        for candidate in other.candidates
        if results.competes(candidate)
    }
    methods = {method for method, _ in rivals}
    settings = sum(method == row.method for method, _ in rivals) if is_auto else len(rivals)

    def highest(rule: str, among: str) -> str:
        names = {COMBINED: "combined score", "oracle": "target accuracy (ORACLE)"}
        return f"the highest {names.get(rule, rule)} ({results.score(winner, rule):.3f}) {among}"

    if is_auto and len(methods) > 1:
        reasons.append(highest(results.among_methods, f"of {len(methods):,} methods"))
    if settings > 1:
        among = (
            f"of {row.method}'s {settings:,} settings" if is_auto else f"of {settings:,} candidates"
        )
        reasons.append(highest(results.among_settings, among))
    why = f"with {', and '.join(reasons)}" if reasons else _as_only_candidate(results, ranking[0])
    return [f"The winner is {row.describe(winner)}, {why}.", *_more_accurate_row(results, ranking)]


def faults_in_words(results: StudyResults) -> list[str]:
    """A line for each candidate that cannot win."""
    left_out = results.left_out()
    lines = [
        f"Cannot win: {row.describe(candidate)}: {describe_faults(results, trials)}"
        for row, candidate, trials in left_out[:_MAX_LISTED]
    ]
    if more := left_out[_MAX_LISTED:]:
        lines.append(f"Nor can {len(more):,} more candidates, which the report lists.")
    return lines


def describe_faults(results: StudyResults, trials: Sequence[Trial]) -> str:
    """The first of these trials' faults, and how many more there are."""
    first, *others = trials
    fault = results.fault(first)
    assert fault
    more = f" ({len(others):,} more of its trials have a fault)" if others else ""
    return f"{fault.kind} on {first.target} with seed {first.seed}{more}."


def _as_only_candidate(results: StudyResults, choice: Choice) -> str:
    rule = results.among_methods
    name = "target accuracy" if rule == "oracle" else rule
    score = results.score(choice.candidate, rule)
    return "the only candidate that could win" + ("" if score is None else f" ({name} {score:.3f})")


def _more_accurate_row(results: StudyResults, ranking: list[Choice]) -> list[str]:
    """A line on the row with the best target accuracy, if that row is not the winner."""
    if not results.study.labelled or results.study.select == "oracle":
        return []
    accuracies = [100 * (results.score(choice.candidate, "oracle") or 0) for choice in ranking]
    best = accuracies.index(max(accuracies))
    if round(accuracies[best], 1) == round(accuracies[0], 1):
        return []
    return [
        f"Target labels had no say in that. By them, {ranking[best].row.label} is better: "
        f"{accuracies[best]:.1f}% against {accuracies[0]:.1f}%."
    ]


def _why_no_winner(results: StudyResults) -> str:
    text = "There is no winner: no candidate that may compete has finished all its trials"
    faults = (results.fault(trial) for _, _, trials in results.left_out() for trial in trials)
    if not any(fault and fault.kind == "collapsed" for fault in faults):
        return f"{text} without a fault."
    return (
        f"{text} without collapsing or failing. Try more steps or a lower optim.lr. If the target "
        "really has so few classes, pass a trial's config.yaml to `msda train`."
    )

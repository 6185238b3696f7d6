"""What choosing without target labels costs: each score against accuracy, where labels exist."""

import math
from collections.abc import Mapping
from statistics import fmean

from scipy.stats import spearmanr

from msda_dist.reports.cells import TextTable
from msda_dist.runs.score_descriptions import MEANINGS
from msda_dist.studies.folder import Candidate
from msda_dist.studies.results import COMBINED, StudyResults

_MIN_TO_RANK = 3
_MAX_TARGETS = 12


def selection_table(results: StudyResults, targets: Mapping[str, str]) -> TextTable | None:
    study = results.study
    distinct = {
        candidate.trials[0].name: candidate
        for row in study.rows
        for candidate in row.candidates
        if not row.trains_on_target_labels and results.competes(candidate)
    }
    columns: list[str | None] = [*targets] if len(targets) <= _MAX_TARGETS else []
    columns += [None] if len(study.targets) > 1 else []
    rows = [["score", *(targets[name] if name else "all targets together" for name in columns)]]
    methods = {row.method for row in study.rows if not row.trains_on_target_labels}
    # The combined score compares only the settings of one method.
    in_use = results.among_settings if len(methods) == 1 else results.among_methods
    mark = "in use" if in_use == results.among_settings else "in use among methods"
    for rule in [*MEANINGS, COMBINED] if len(methods) == 1 else MEANINGS:
        found = [
            correlation_and_regret(results, list(distinct.values()), rule, target)
            for target in columns
        ]
        if any(found):
            rows.append([f"{rule} ({mark})" if rule == in_use else rule, *map(_text, found)])
    caption = (
        "Each score's rank correlation (Spearman) with target accuracy over the candidates that "
        "can win, and its regret: the points by which its choice trails the oracle's."
    )
    return TextTable(caption, rows, "selection") if rows[1:] else None


def correlation_and_regret(
    results: StudyResults, candidates: list[Candidate], rule: str, target: str | None
) -> tuple[float, float] | None:
    """The rank correlation, and the regret in points. Candidates that tie share the choice."""
    pairs = [
        (score, 100 * accuracy)
        for candidate in candidates
        if (score := results.score(candidate, rule, target)) is not None
        and (accuracy := results.score(candidate, "oracle", target)) is not None
    ]
    if len(pairs) < 2:
        return None
    scores, accuracies = zip(*pairs, strict=True)
    can_rank = len(pairs) >= _MIN_TO_RANK and min(len(set(scores)), len(set(accuracies))) > 1
    chosen = fmean(accuracy for score, accuracy in pairs if score == max(scores))
    correlation = float(spearmanr(scores, accuracies).statistic) if can_rank else math.nan
    return correlation, max(0, max(accuracies) - chosen)


def _text(found: tuple[float, float] | None) -> str:
    if found is None:
        return ""
    correlation, regret = found
    start = "" if math.isnan(correlation) else f"ρ {correlation:.2f}, ".replace("-", "−")
    return f"{start}regret {regret:.1f}"

"""What choosing without target labels costs: each score against accuracy, where labels exist."""

import math
from statistics import fmean

from scipy.stats import spearmanr

from msda_dist.reports.formats import TextTable
from msda_dist.runs.scores import MEANINGS
from msda_dist.studies.folder import Candidate
from msda_dist.studies.results import StudyResults

_LEAST_TO_RANK = 3


def selection_table(results: StudyResults) -> TextTable | None:
    study = results.study
    distinct = {
        candidate.trials[0].name: candidate
        for row in study.rows
        for candidate in row.candidates
        if not row.trains_on_target_labels
    }
    columns: list[str | None] = [*study.targets, None] if study.targets[1:] else [*study.targets]
    rows = [["score", *(name or "all targets together" for name in columns)]]
    for rule in MEANINGS:
        found = [quality(results, list(distinct.values()), rule, target) for target in columns]
        if any(found):
            rows.append([rule + " (in use)" * (rule == study.select), *map(_text, found)])
    caption = (
        "Each score's rank correlation (Spearman) with target accuracy over the finished "
        "candidates, and its regret: the points by which its choice trails the oracle's."
    )
    return TextTable(caption, rows) if rows[1:] else None


def quality(
    results: StudyResults, candidates: list[Candidate], rule: str, target: str | None
) -> tuple[float, float] | None:
    """The rank correlation, and the regret in points. Candidates that tie share the choice."""
    pairs = [
        (score, 100 * accuracy)
        for each in candidates
        if (score := results.score(each, rule, target)) is not None
        and (accuracy := results.score(each, "oracle", target)) is not None
    ]
    if len(pairs) < 2:
        return None
    scores, accuracies = zip(*pairs, strict=True)
    can_rank = len(pairs) >= _LEAST_TO_RANK and min(len(set(scores)), len(set(accuracies))) > 1
    chosen = fmean(accuracy for score, accuracy in pairs if score == max(scores))
    correlation = float(spearmanr(scores, accuracies).statistic) if can_rank else math.nan
    return correlation, max(0, max(accuracies) - chosen)


def _text(found: tuple[float, float] | None) -> str:
    if found is None:
        return ""
    correlation, regret = found
    start = "" if math.isnan(correlation) else f"ρ {correlation:.2f}, ".replace("-", "−")
    return f"{start}regret {regret:.1f}"

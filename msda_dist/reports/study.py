"""The report of a study, and its table as files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from msda_dist.config.schema import flatten
from msda_dist.reports import study_figures
from msda_dist.reports.cells import TextTable
from msda_dist.reports.formats import as_csv, as_latex, as_markdown, text_tables
from msda_dist.reports.page import Content, write_page
from msda_dist.reports.selection import selection_table
from msda_dist.reports.study_table import StudyTable, study_table
from msda_dist.storage import ownership
from msda_dist.studies.folder import as_typed
from msda_dist.studies.outcome import winner_in_words
from msda_dist.studies.results import StudyResults

_FORMATS = {"table.md": as_markdown, "table.tex": as_latex, "table.csv": as_csv}


def write_study_report(
    results: StudyResults, baseline: str | None = None
) -> tuple[StudyTable, Path]:
    study, folder, table = results.study, results.folder.path, study_table(results, baseline)
    for name, write in _FORMATS.items():
        content = write(table).encode(errors="backslashreplace")
        ownership.write(folder / name, content, ownership.always)

    notices = [results.rule_in_words] if table.rule == "oracle" else []
    statuses = Counter(results.status(candidate, trial) for _, candidate, trial in study.trials())
    if statuses.keys() - {"finished", "stopped by ASHA"}:
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        notices.append(
            f"Of the trials, {counts}. Only candidates whose trials all finished soundly can win."
        )
    sections: dict[str, Iterable[Content]] = {
        "Results": [" ".join(winner_in_words(results)), *text_tables(table)],
        "Sensitivity": study_figures.sensitivity(results),
        "Choosing without target labels": [selection_table(results)],
        "Over training": study_figures.over_training(results),
        "Trials": _trials(results),
        "Provenance": _provenance(results),
    }
    return table, write_page(folder, study.name, notices, sections)


def _trials(results: StudyResults) -> Iterator[Content]:
    study = results.study
    rules = dict.fromkeys([results.among_settings, results.among_methods])
    rules |= {"oracle": None} if study.labelled else {}
    rows = [["method", "settings", "target", "seed", "status", *rules, "s/step", "folder"]]
    rows[0] = ["accuracy" if name == "oracle" else name for name in rows[0]]
    for row, candidate, trial in study.trials():
        run, status = results.run(trial), results.status(candidate, trial)
        fault = results.fault(trial)
        remarks = f"{status}: {fault.reason}" if fault else status
        warnings = (warning for warning in run.result.get("warnings", ()) if warning not in remarks)
        remarks = ". ".join([remarks.rstrip("."), *warnings])
        values = [results.value(trial, rule) for rule in rules]
        numbers = ["" if value is None else f"{value:.3f}" for value in values]
        pace = "" if run.seconds_per_step is None else f"{run.seconds_per_step:.3g}"
        settings = [row.label, str(candidate), trial.target, str(trial.seed)]
        rows.append([*settings, remarks, *numbers, pace, trial.name])
    yield TextTable(
        "Each is a run under trials/, for which msda report draws a page of its own.", rows
    )


def _provenance(results: StudyResults) -> Iterator[Content]:
    found: dict[str, dict[str, None]] = {}
    for _, _, trial in results.study.trials():
        run = results.run(trial)
        if result := run.result:
            shown = "data.image_size", "data.source_batch", "data.target_batch", "model.backbone"
            used = {key: run.record["config"][key] for key in (*shown, "train.steps")}
            used |= {key: result[key] for key in ("norm", "ghost_groups") if result.get(key)}
            for key, value in flatten(used | {"engine": result["engine"]} | result["provenance"]):
                found.setdefault(key, {})[as_typed(value)] = None
    if found:
        rows = [[key, "; ".join(values)] for key, values in found.items()]
        yield TextTable("Every value that a finished trial recorded.", [["key", "values"], *rows])

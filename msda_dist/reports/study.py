"""The report of a study, and its table as files."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from msda_dist.config.schema import flatten
from msda_dist.reports import study_figures, trial_figures
from msda_dist.reports.cells import TextTable
from msda_dist.reports.formats import summary, write_tables
from msda_dist.reports.latex import display_name
from msda_dist.reports.page import FIGURES, Content, write_page
from msda_dist.reports.results_table import Layout, ResultsTable
from msda_dist.reports.selection import selection_table
from msda_dist.reports.study_table import study_table
from msda_dist.reports.text_tables import text_tables
from msda_dist.storage.links import refuse_links_out
from msda_dist.studies.folder import TABLES, as_typed
from msda_dist.studies.outcome import winner_in_words
from msda_dist.studies.results import StudyResults


def write_study_report(
    results: StudyResults, layout: Layout | None = None
) -> tuple[ResultsTable, Path]:
    study, folder = results.study, results.folder.path
    refuse_links_out(folder, [FIGURES, TABLES])
    table = study_table(results, layout)
    targets = dict(zip(table.targets, table.column_names, strict=False))
    selection = selection_table(results, targets)
    trials, provenance = _trials(results), _provenance(results)
    write_tables(folder, table, list(filter(None, (selection, trials, provenance))), in_study=True)

    notices = [results.rule_in_words] if table.source.rule == "oracle" else []
    statuses = Counter(results.status(candidate, trial) for _, candidate, trial in study.trials())
    if statuses.keys() - {"finished", "stopped by ASHA"}:
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        notices.append(
            f"Of the trials, {counts}. Only candidates whose trials all finished soundly can win."
        )
    by_label, labels = {row.label: row for row in study.rows}, (row.label for row in table.rows)
    names = (table.row_names.get(label) or display_name(label) for label in labels)
    rows = {name: by_label[key] for key, name in zip(table.keys, names, strict=False)}
    tables = text_tables(table)
    sections: dict[str, Iterable[Content]] = {
        "Results": [" ".join(winner_in_words(results)), *summary(tables)],
        "Sensitivity": study_figures.sensitivity(results, rows),
        "Choosing without target labels": [selection],
        "Over training": study_figures.over_training(results, rows, targets),
        "Trials": chain(trial_figures.all_trials(results, rows, targets), [trials]),
        "Paired tests": [each for each in tables if each not in summary(tables)],
        "Provenance": [provenance],
    }
    return table, write_page(folder, study.name, notices, sections)


def _trials(results: StudyResults) -> TextTable:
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
    caption = "Each is a run under trials/, for which msda report draws a page of its own."
    numeric = range(rows[0].index("status") + 1, rows[0].index("folder"))
    return TextTable(caption, rows, "trials", number_columns=numeric)


def _provenance(results: StudyResults) -> TextTable | None:
    found: dict[str, dict[str, None]] = {}
    for _, _, trial in results.study.trials():
        run = results.run(trial)
        if result := run.result:
            shown = "data.image_size", "data.source_batch", "data.target_batch", "model.backbone"
            used = {key: run.record["config"][key] for key in (*shown, "train.steps")}
            used |= {key: result[key] for key in ("norm", "ghost_groups") if result.get(key)}
            for key, value in flatten(used | {"engine": result["engine"]} | result["provenance"]):
                found.setdefault(key, {})[as_typed(value)] = None
    rows = [["key", "values"], *([key, "; ".join(values)] for key, values in found.items())]
    caption = "Every value that a finished trial recorded."
    return TextTable(caption, rows, "provenance") if found else None

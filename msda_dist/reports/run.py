"""The report of one run."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msda_dist.config.schema import flatten
from msda_dist.job.result import summary
from msda_dist.reports import method_figures, run_figures
from msda_dist.reports.cells import TextTable
from msda_dist.reports.explanations import heat_maps_of_run
from msda_dist.reports.page import Content, write_page
from msda_dist.reports.table import results_tables, row_label
from msda_dist.runs.folder import title
from msda_dist.runs.health import find_fault
from msda_dist.runs.reader import RunReader
from msda_dist.runs.score_descriptions import MEANINGS
from msda_dist.studies.folder import as_typed

_MAX_SNAPSHOTS = 6


def write_run_report(run: RunReader) -> Path:
    snapshots = run.snapshots(_MAX_SNAPSHOTS)
    notices = list(run.result.get("warnings", ()))
    if failure := run.failure:
        notices.append(f"The run has {failure['kind']}. {failure['reason']}")
        notices += filter(None, [failure["advice"]])
    elif (fault := find_fault(run)) and fault.reason not in notices:
        notices.append(f"The run has {fault.kind}. {fault.reason}")
    if not run.result:
        step = run.lines[-1]["step"] if run.lines else 0
        notices.append(
            f"The run is unfinished: it has logged step {step:,} of {run.record['steps']:,}."
        )
    sections: dict[str, Iterable[Content]] = {
        "Result": _result(run),
        "Against the papers": _against_the_papers(run),
        "Training": run_figures.training(run),
        "Classes": run_figures.classes(run, snapshots),
        "Source weights": method_figures.source_weights(run, snapshots),
        "Self-training": method_figures.self_training(run, snapshots),
        "Heat maps": heat_maps_of_run(run, snapshots),
        "Features": run_figures.features(snapshots),
        "Provenance": _provenance(run),
    }
    return write_page(run.folder.path, title(run.record), notices, sections)


def _result(run: RunReader) -> Iterator[Content]:
    if run.result:
        yield summary(run.result)
    if parent := run.record.get("parent"):
        yield f"It branched from step {parent['step']:,} of {parent['run']}."
    if scores := run.result.get("scores"):
        rows = [[name, f"{value:.3f}", MEANINGS[name]] for name, value in scores.items()]
        caption = "Scores that need no target labels. Higher is better, and none is accuracy."
        yield TextTable(caption, [["score", "value", "meaning"], *rows])


def _against_the_papers(run: RunReader) -> list[TextTable]:
    if run.accuracy is None:
        return []
    tables = results_tables({row_label(run): [run]})
    return tables if len(tables) > 1 else []  # The first has only the run's own accuracy.


def _provenance(run: RunReader) -> Iterator[Content]:
    kept = "steps", "resumed_from_step", "images_per_second", "peak_memory_gb", "engine"
    details = {"run id": run.record["id"]} | {k: run.result[k] for k in kept if k in run.result}
    details |= run.result.get("provenance", {})
    for caption, values in (
        ("What ran, where, and on which data and weights.", details),
        ("The config.", run.record["config"]),
    ):
        yield TextTable(
            caption, [["key", "value"], *([k, as_typed(v)] for k, v in flatten(values))]
        )

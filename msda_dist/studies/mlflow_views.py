"""How a study looks in MLflow: its trials' names, their swept keys, and the chart of those."""

import json
from collections.abc import Mapping
from typing import Any

from msda_dist.studies.folder import Candidate, Row, Study, Trial, as_typed

_MAX_CHARTS = 8


def trial_name(study: Study, row: Row, candidate: Candidate, trial: Trial) -> str:
    """Only what tells this trial from the study's others."""
    first = row.candidates[0].values
    if row.kind == "sensitivity":  # Its first candidate has the recipe's values.
        keys = [key for key, value in candidate.values.items() if value != first.get(key)]
    else:
        varies = (k for k in first if any(c.values.get(k) != first[k] for c in row.candidates))
        keys = list(first if row.kind == "space" else varies)
    parts = [row.label] if len(study.rows) > 1 else []
    parts += [f"{key.removeprefix('method.')}={as_typed(candidate.values[key])}" for key in keys]
    if not parts and len(row.candidates) > 1:
        parts.append("defaults")
    parts += [f"to {trial.target}"] if len(study.targets) > 1 else []
    parts += [f"seed {trial.seed}"] if len(study.seeds) > 1 else []
    return ", ".join(parts) or row.label


def swept_keys(study: Study) -> list[str]:
    return list({key: None for row in study.rows for c in row.candidates for key in c.values})


def parameters(study: Study, row: Row, trial: Trial, config: Mapping[str, Any]) -> dict[str, str]:
    """The axes of parallel coordinates. A trial has every swept key that is in its config.

    Compare opens on the first three parameters that differ, and capitals sort first.
    """
    axes = {"Method": row.label, "Target": trial.target}
    for key in filter(config.__contains__, swept_keys(study)):
        values = [c.values[key] for each in study.rows for c in each.candidates if key in c.values]
        # MLflow hides the runs of one kind if an axis has both numbers and words.
        is_mixed = len({type(value) in (int, float) for value in values}) > 1
        axes[f"Setting/{key}"] = f"={as_typed(config[key])}" if is_mixed else as_typed(config[key])
    return axes


def saved_view(study: Study, parent: Any, metrics: list[str]) -> str:
    """The study's trials in parallel coordinates, in the form in which MLflow saves a view.

    MLflow leaves out a run that lacks an axis, so each set of swept keys has a chart of its own.
    """
    key_sets = {tuple(row.candidates[0].values) for row in study.rows if row.candidates}
    counts = {
        "Method": len(study.rows),
        "Target": len(study.targets),
        "train.seed": len(study.seeds),
    }
    shared = [name for name, count in counts.items() if count > 1]
    charts = [
        {
            "uuid": f"chart-{number}",
            "type": "PARALLEL",
            "metricSectionId": "sweep",
            "selectedParams": [*(f"Setting/{key}" for key in keys), *shared],
            "selectedMetrics": metrics,
            "showAllRuns": True,
        }
        for number, keys in enumerate(sorted(key_sets, key=lambda k: (-len(k), k))[:_MAX_CHARTS])
    ]
    section = {"uuid": "sweep", "name": "Swept keys", "display": True, "isReordered": True}
    state = {
        "searchFilter": f"tags.mlflow.parentRunId = '{parent.info.run_id}'",
        "runsHiddenMode": "SHOW_ALL",
        # In order of time, trials are folded into their parent, and so are in no chart.
        "orderByKey": f"metrics.`{metrics[0]}`",
        "compareRunCharts": charts,
        "compareRunSections": [section | {"columns": 1, "cardHeight": 400}],
        "isAccordionReordered": True,
    }
    envelope = {"name": f"{study.name}: parallel coordinates", "createdAt": parent.info.start_time}
    return json.dumps(envelope | {"state": json.dumps(state, separators=(",", ":"))})

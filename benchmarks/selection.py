"""What choosing a setting without target labels costs, in sweeps that include ruinous values.

python -m benchmarks.selection SHARDS OUT [key=value …]

SHARDS are the digits. Each target's trials are trained in this process, as a study in OUT/TARGET,
and are kept for the next call. Then each key's values count as a sweep of their own.
"""

import sys
from pathlib import Path
from statistics import fmean

import yaml

from msda_dist.cli.tables import print_table
from msda_dist.config.resolving import replaced
from msda_dist.errors import Failure
from msda_dist.job import training
from msda_dist.studies.folder import FAILURE, StudyFolder
from msda_dist.studies.results import StudyResults
from msda_dist.studies.tuning import plan_study

TARGETS = "mnist_m", "usps", "mnist"
RULES = "auto", "infomax", "ensv", "source_validation", "class_ami"
SETTINGS = {
    "train.steps": 200,
    "data.image_size": 16,
    "data.source_batch": 48,
    "data.target_batch": 32,
    "model.norm": "local",
    "run.statistics": False,
    "tracking.enabled": False,
}
VALUES = {  # Each sweep also has the recipe's value.
    "cmsda": {
        "method.alpha": [0.05, 2, 16],
        "method.temperature": [0.005, 0.5, 2],
        "method.threshold": [0, 0.3, 0.6, 0.99],
        "method.contrastive_weight": [1, 10],
        "method.consistency_weight": [0.1, 4, 16],
    },
    "cmss": {"method.adversarial_weight": [0.01, 1, 10]},
}


def trained(out, words):
    out.mkdir(parents=True, exist_ok=True)
    spec = {"format_version": 1, "recipe": "digits-small", "methods": list(VALUES)}
    spec["settings"] = SETTINGS
    spec["per_method"] = {method: {"sensitivity": axes} for method, axes in VALUES.items()}
    (out / "spec.yaml").write_text(yaml.safe_dump(spec))
    folder = StudyFolder(out.resolve())
    planner, study = plan_study(str(out / "spec.yaml"), words, folder)
    folder.write_defaults(planner.defaults)
    folder.write(study)
    for _, _, trial in study.trials():
        path = folder.of(trial)
        if not folder.is_finished(trial) and not (path / FAILURE).exists():
            try:
                training.run(replaced(planner.configs[trial.name], {"run.dir": str(path)}))
            except Failure as failure:
                (path / FAILURE).write_text(str(failure))
    return StudyResults(folder, study)


def sweep_of(results, method, key):
    """The study that `key` alone would have been. With no key, it has all of the method's."""
    (row,) = (row for row in results.study.rows if row.method == method)
    centre = row.candidates[0].values
    along = [c for c in row.candidates if not key or c.values | {key: 0} == centre | {key: 0}]
    return [row.model_copy(update={"candidates": along})]


def regret(results, rows, rule):
    """The points by which the choice of `rule` trails the best setting."""
    study = results.study.model_copy(update={"rows": rows, "select": rule})
    sweep, (row,) = StudyResults(results.folder, study), rows
    accuracies = [sweep.score(candidate, "oracle") or 0 for candidate in row.candidates]
    return 100 * (max(accuracies) - sweep.score(sweep.winner(row), "oracle"))


def main(shards, out, *words):
    studies = [
        trained(Path(out, target), [f"data.root={shards}", f"targets={target}", *words])
        for target in TARGETS
    ]
    keys = [(method, key) for method, axes in VALUES.items() for key in axes] + [("cmsda", None)]
    table, everything = [["regret on " + ", ".join(TARGETS), *RULES]], {rule: [] for rule in RULES}
    for method, key in keys:
        table.append([f"{method}: {key or 'all keys at once'}"])
        for rule in RULES:
            regrets = [regret(each, sweep_of(each, method, key), rule) for each in studies]
            table[-1].append(", ".join(f"{each:.1f}" for each in regrets))
            everything[rule] += regrets
    for name, summary in ("mean", fmean), ("worst", max):
        table.append([name, *(f"{summary(everything[rule]):.1f}" for rule in RULES)])
    print_table(table)
    for results in studies:
        for row, candidate, trial in results.study.trials():
            if fault := results.fault(trial):
                accuracy = results.run(trial).accuracy
                print(f"{fault.kind}, at {accuracy or 0:.1%}: {row.describe(candidate, trial)}")


if __name__ == "__main__":
    main(*sys.argv[1:])

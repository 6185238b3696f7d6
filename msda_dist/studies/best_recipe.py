"""A study's winner as the recipe `best.yaml`."""

from msda_dist.config.resolving import as_recipe, replaced
from msda_dist.config.schema import Config
from msda_dist.storage import ownership
from msda_dist.studies.folder import BEST
from msda_dist.studies.outcome import faults_in_words, winner_in_words
from msda_dist.studies.planning import Planner
from msda_dist.studies.results import StudyResults


def write_best(planner: Planner, results: StudyResults) -> None:
    """Write the best row's winner, with that of each other method under `per_method`."""
    by_method: dict[str, Config] = {}
    for row, winner in results.ranking():
        config = planner.configs[winner.trials[0].name]
        if results.study.select == "oracle":
            config = replaced(config, {"run.name": f"{row.label} (settings chosen by an oracle)"})
        by_method.setdefault(row.method, config)
    if by_method:
        best, *others = by_method.values()
        lines = [*winner_in_words(results), results.rule_in_words, *faults_in_words(results)]
        header = "".join(f"# {_printable(line)}\n" for line in lines)
        ownership.write(results.folder.path / BEST, (header + as_recipe(best, others)).encode())


def _printable(text: str) -> str:
    """A name with a line break must not end the comment."""
    return "".join(sign if sign.isprintable() else " " for sign in text)

"""Invented records of finished runs."""

from pathlib import Path

from msda_dist.config.resolving import config_from_words
from msda_dist.data.sources.descriptions import benchmarks
from msda_dist.runs.folder import RECORD, RESULT, RunFolder
from msda_dist.runs.reader import RunReader


def finished(*words, recipe="pacs", target="sketch", seed=0, folder=None, **result):
    """The records of a run that reached 80%."""
    benchmark = benchmarks()[recipe]
    sources = ",".join(name for name in benchmark.domains if name != target)
    data = "data.root=shards", f"data.target={target}", f"data.sources={sources}"
    config = config_from_words([recipe, *data, f"train.seed={seed}", *words])
    counts = benchmark.domains[target].counts
    scores = {"accuracy": 0.8, "count": counts.get("test", counts.get("all")), "classes": {}}
    result = {"target": scores | result.pop("scored", {}), "warnings": [], "steps": 600} | result
    result |= {"method": config.method.name, "oracle": False, "engine": {"precision": "fp32"}}
    path = folder or Path("runs", str(len(list(Path().glob("runs/*")))))
    path.mkdir(parents=True)
    RunFolder(path).write(RECORD, {"config": config.public(), "identity": config.identity()})
    RunFolder(path).write(RESULT, result)
    return RunReader(path)

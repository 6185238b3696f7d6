"""Keeps what today's code stores, for later releases to open. Never replace an archive.

After a format's version rises: python -m tests.released.storing tests/released/KIND-N.zip
KIND is one of `KINDS`.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir, suppress
from pathlib import Path

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words, replaced
from msda_dist.job import training
from msda_dist.studies.folder import StudyFolder
from tests.jobs import tiny, train
from tests.pictures import contents, draw_domains
from tests.specs import planned, tune_command, write_spec
from tests.towers import tiny_tower

IN_DEFAULT_FOLDERS = {
    "without a recipe": [
        w for w in tiny("shards", "method.name=source_only") if w != "run.dir=run"
    ],
    "from a recipe": [
        "minidomainnet",
        *(w for w in tiny("shards") if not w.startswith(("run.dir", "optim.lr"))),
    ],
}
"""The commands of two runs that stopped after step 4."""
ADAPT = [
    *("adapt", "shards", "--target", "red", "--out", "adapt", "train.steps=20"),
    *("data.source_batch=12", "data.target_batch=8", "engine.precision=fp32", "engine.device=cpu"),
]
ADAPT_FROM = [word.replace("red", "green") for word in ADAPT]


def stop(config):
    with suppress(training.Paused):
        training.run(config, pause_at=4)


def formats():
    words = tiny("shards", "run.dir=finished")
    stop(config_from_words(words))
    shutil.copytree("finished", "stopped")
    train(words)
    api.export("finished", "export")


def runs():
    for words in IN_DEFAULT_FOLDERS.values():
        stop(config_from_words(words))


def studies():
    """`study` has a finished search and a stopped trial; `table`, on a recipe, is finished."""
    search = {"space": {"optim.lr": {"low": 0.01, "high": 0.1, "log": True}}}
    keys = {"search": {"trials": 1}, "per_method": {"cmsda": search}}
    spec = write_spec("shards", "study.yaml", methods=["source_only", "cmsda"], **keys)
    subprocess.run(tune_command(spec, "methods=cmsda"), check=True)
    planner, study = planned(spec)
    (folder := StudyFolder(Path("study").resolve())).write(study)
    _, _, trial = next(study.trials())
    stop(replaced(planner.configs[trial.name], {"run.dir": str(folder.of(trial))}))
    table = write_spec("shards", "table.yaml", recipe="minidomainnet")
    subprocess.run(tune_command(table, out="table"), check=True)


def adapt():
    assert main(ADAPT) == 0


def remembering():
    """An export with statistics, what it says of some images, and a folder of `adapt --from`."""
    train(tiny("shards", "method.name=source_only", "train.steps=40"))
    api.export("run", "export")
    shutil.rmtree("run")
    shutil.copytree("images/red", "red")
    assert main(["predict", "export", "red", "--out", "predictions.csv"]) == 0
    assert main([*ADAPT_FROM, "--from", "export"]) == 0


def towers():
    """A model on a vision-language backbone, whose own folder is gone."""
    tower = tiny_tower(Path("tower"))
    train(
        tiny("shards", "method.name=trusted_names", f"model.backbone={tower}", "model.frozen=true")
    )
    shutil.rmtree(tower)
    shutil.copytree("images/red", "red")
    assert main(["predict", "run", "red", "--out", "predictions.csv"]) == 0


KINDS = {kind.__name__: kind for kind in (formats, runs, studies, adapt, remembering, towers)}


def store(kind):
    api.build_shards(draw_domains(Path("images"), {"blue": 15, "green": 15, "red": 9}), "shards")
    KINDS[kind]()
    for bulky in ("images", *(path.parent / "checkpoints" for path in Path().rglob("result.json"))):
        shutil.rmtree(bulky)


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
    ):
        store(Path(sys.argv[1]).stem.partition("-")[0])
        for name, content in sorted(contents(Path()).items()):
            archive.writestr(str(name), content)

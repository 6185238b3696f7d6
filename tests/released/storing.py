"""Keeps what today's code stores, for later releases to open. Never replace an archive.

After a format's version rises: python -m tests.released.storing tests/released/KIND-N.zip
KIND is one of `KINDS`.
"""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from msda_dist import api
from msda_dist.cli import main
from msda_dist.config.resolving import config_from_words, replaced
from msda_dist.errors import RunStopped
from msda_dist.job import training
from msda_dist.studies.folder import StudyFolder
from tests.jobs import tiny, train
from tests.pictures import contents, draw_domains, draw_foxes
from tests.specs import planned, trained, tune_command, write_spec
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
LABELS = {
    **{"red/cat/0.png": "cat", "red/dog/1.png": "dog", "red/eel/2.png": "other"},
    **{"red/cat/3.png": "cat", "red/dog/4.png": "dog", "red/eel/5.png": "eel"},
    "red/cat/6.png": "cat",
}
"""The labels that hold at the end of `labelled`."""
FROZEN = tiny("deep", "method.name=source_only", "model.frozen=true")

ROUNDS = ["adapt", "in", *ADAPT[2:], "model.backbone=small_cnn"]
REVIEW = ["predict", "adapt/model", "in/red", "--max-review", "0.3", "--probabilities", "--out"]
SPIKING = {
    "spike.py": "SIZE = 1e12\n",
    "spiking.py": """
from spike import SIZE

from msda_dist.extending import Dann


class Spiking(Dann):
    name = "spiking"

    def loss(self, batch):
        outcome = super().loss(batch)
        outcome.losses["spike"] = SIZE * (batch.progress > 0.8)
        return outcome
""",
}
"""A method in two files, which diverges in its sixth step of six."""
BRANCH = ["train.from=failed@2", "method.name=source_only", "optim.lr=0.01", "run.dir=branch"]


def stop(config):
    with suppress(RunStopped):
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


def labelled():
    """Two rounds. A file corrects one of the sample's labels, and the sample one of the file's."""

    def fill_in(labels):
        with Path("adapt/sample.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        lines = [f"{r['path']},{labels.get(r['original'], '')},{r['original']}" for r in rows]
        Path("adapt/sample.csv").write_text("\n".join(["path,label,original", *lines, ""]))

    assert main(ADAPT) == 0
    typed = dict(list(LABELS.items())[:3]) | {"red/cat/3.png": "eel"}
    fill_in(typed)
    by_path = dict(list(LABELS.items())[3:]) | {"red/dog/4.png": "cat"}
    Path("mine.csv").write_text("path,label\n" + "".join(f"{p},{c}\n" for p, c in by_path.items()))
    assert main([*ADAPT, "--labels", "mine.csv"]) == 0
    fill_in(typed | {"red/dog/4.png": "dog"})
    assert main(ADAPT) == 0


def features():
    """Shards of 12-bit images, and a run on a frozen backbone with its feature cache."""
    for path in Path("images").rglob("*.png"):
        Image.fromarray(np.asarray(Image.open(path)).max(2).astype(np.uint16) * 16).save(path)
    api.build_shards("images", "deep")
    shutil.rmtree("shards")
    os.environ["XDG_CACHE_HOME"] = str(Path("cache").resolve())
    train(FROZEN)


def defaults():
    """A finished study on a built-in recipe, with the defaults that it began with."""
    trained(write_spec("shards", "study.yaml", recipe="minidomainnet"))


def rounds():
    """A folder of `adapt` with trials, a corrected source and a new class, and a review queue."""
    shutil.copytree("images", "in")
    shutil.rmtree("shards")
    draw_foxes(Path("in/red/fox"), 6, 0)
    Path("in/blue/eel/2.png").rename("in/blue/dog/2.png")
    assert main(ROUNDS) == 0
    rows = [f"red/{p.parent.name}/{p.name},red,{p.parent.name}" for p in Path().glob("in/red/*/*")]
    Path("mine.csv").write_text("\n".join(["path,domain,label", "blue/dog/2.png,blue,eel", *rows]))
    assert main([*ROUNDS, "--labels", "mine.csv", "--new-class", "fox", "--max-mb", "50"]) == 0
    assert main([*REVIEW, "predictions.csv"]) == 0
    for page in "mine.csv", "adapt/report.html":
        Path(page).unlink()


def tuned():
    """A folder of `adapt` whose labels have fine-tuned the network, fold by fold."""
    shutil.rmtree("shards")
    draw_domains(Path("in"), {"blue": 15, "green": 15, "red": 60})
    assert main(ROUNDS) == 0
    rows = [f"red/{p.parent.name}/{p.name},{p.parent.name}" for p in Path().glob("in/red/*/*")]
    Path("mine.csv").write_text("\n".join(["path,label", *rows]))
    assert main([*ROUNDS, "--labels", "mine.csv"]) == 0
    for page in "mine.csv", "adapt/report.html":
        Path(page).unlink()


def students():
    """A run whose model is a distilled student, and what that says of some images."""
    keys = "backbone=small_cnn", "image_size=12", "steps=80", "lr=0.003"
    student = "train.stages=distillation", *(f"stages.distillation.{key}" for key in keys)
    train(tiny("shards", "method.name=source_only", "train.steps=40", *student))
    shutil.copytree("images/red", "red")
    assert main(["predict", "run", "red", "--out", "predictions.csv"]) == 0


def branches():
    """A run that a guard has ended, and a branch of it: stopped at step 4, and finished."""
    for name, text in SPIKING.items():
        Path(name).write_text(text)
    guarded = "run.stop_on=divergence", "run.checkpoint_every=2", "run.dir=failed"
    method = "method.name=spiking.py", "method.discriminator_width=8"
    assert main(["train", *tiny("shards", *method, *guarded)]) == 1
    stop(config_from_words(BRANCH))
    shutil.copytree("branch", "finished")
    train([*BRANCH, "run.dir=finished"])


KINDS = {
    kind.__name__: kind
    for kind in (
        formats,
        runs,
        studies,
        adapt,
        remembering,
        towers,
        labelled,
        features,
        defaults,
        rounds,
        tuned,
        students,
        branches,
    )
}


def store(kind):
    api.build_shards(draw_domains(Path("images"), {"blue": 15, "green": 15, "red": 9}), "shards")
    KINDS[kind]()
    for bulky in ("images", *(path.parent / "checkpoints" for path in Path().rglob("result.json"))):
        shutil.rmtree(bulky, ignore_errors=True)


if __name__ == "__main__":
    with (
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
    ):
        store(Path(sys.argv[1]).stem.partition("-")[0])
        for name, content in sorted(contents(Path()).items()):
            archive.writestr(str(name), content)

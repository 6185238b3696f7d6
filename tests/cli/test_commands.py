import json
import subprocess
import sys
from pathlib import Path

import pytest

from msda_dist.cli import main
from tests.jobs import finish, free_port, result_of, tiny, torchrun, train
from tests.pictures import CLASSES, DOMAINS


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("data.sorce_batch=8", "Did you mean 'data.source_batch'"),
        ("lr=0.1", "Did you mean 'optim.lr'"),
        ("method.name=csmda", "Did you mean 'cmsda'"),
        ("method.score_bound=2", "is an option of cmss"),
        ("method.threshold=95", "method.threshold=95: it should be less than or equal to 1"),
        ("data.target=Rde", "Did you mean 'red'"),
        ("data.sources=blue,gren", "Did you mean 'green'"),
        ("data.sources=blue,red", "includes the target, 'red'"),
        ("data.lanes=4", "The nearest that works is data.target_batch=8"),
        ("data.target_batch=1", "leaves BatchNorm a single image"),
        ("data.workers=many", "it should be 'auto', or be a valid integer"),
        ("optim.name=adam", "Did you mean 'adamw'"),
        ("augment.operations=rotat", "Did you mean 'rotate'"),
        ("model.backbone=digit_cnn", "Did you mean 'digits_cnn'"),
        ("tracking.uri=./mlruns", "such as sqlite:///"),
        ("data.root=nowhere", "does not exist"),
        ("data.root=.", "run `msda shards build"),
        ("run.dir=/dev/null/run", "Cannot use /dev/null/run"),
        ("pacs_small", "Did you mean 'pacs-small'"),
    ],
)
def test_a_mistake_gets_one_line_with_the_fix_and_leaves_nothing(shards, capsys, word, expected):
    assert main(["train", *tiny(shards, "tracking.enabled=true", word)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert not list(Path().iterdir())


def test_info_counts_the_images(shards, capsys):
    assert main(["shards", "info", str(shards), "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert info["classes"] == list(CLASSES)
    assert {name: domain["count"] for name, domain in info["domains"].items()} == DOMAINS


def test_methods_lists_them_with_their_options(capsys):
    assert main(["methods", "--json"]) == 0
    methods = {method["name"]: method for method in json.loads(capsys.readouterr().out)}
    assert methods.keys() >= {"source_only", "oracle", "dann", "cmss", "cmsda"}
    assert methods["cmsda"]["options"][0]["key"] == "method.alpha"


def test_results_averages_seeds_and_keeps_different_settings_apart(shards, capsys):
    runs = {"a": [], "b": ["train.seed=1"], "c": ["optim.lr=0.1"], "d": ["method.name=oracle"]}
    for name, words in runs.items():
        sound = "train.steps=2", "train.final_statistics=target"  # No run counts as collapsed.
        train(tiny(shards, f"run.dir=runs/{name}", "run.name=[bold]x", *sound, *words))
    capsys.readouterr()
    assert main(["results"]) == 0
    rows = [
        [c.strip(" *").removesuffix(" (1 seed)") for c in row.split("|")[1:-1]]
        for row in capsys.readouterr().out.splitlines()
    ]
    a, b, c, d = (100 * result_of(f"runs/{name}")["target"]["accuracy"] for name in runs)
    assert rows[2:5] == [
        ["[bold]x", f"{(a + b) / 2:.1f} ± {abs(a - b) / 2**0.5:.1f}"],
        ["[bold]x (optim.lr=0.1)", f"{c:.1f}"],
        ["[bold]x (trained on target labels)", f"{d:.1f}"],
    ]


def test_doctor_gives_each_problem_its_fix(capsys, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    nowhere = f"http://me:hunter2@127.0.0.1:{free_port()}"
    words = f"data.root={nowhere}", f"tracking.uri={nowhere}", "run.dir=/dev/null/run"
    assert main(["doctor", *words, "engine.device=cpu"]) == 1
    output = capsys.readouterr().out
    problems = [line.split()[1] for line in output.splitlines() if line.startswith("PROBLEM")]
    assert problems == ["disk", "compiler", "data", "tracking"]
    assert (output.count("fix:"), output.count("hunter2")) == (4, 0)


def test_under_torchrun_doctor_times_an_all_reduce(shards):
    output = finish(torchrun(2, ["doctor", *tiny(shards)], "msda_dist"))
    assert output.count("over 2 ranks on gloo in") == output.count("blue, green, red") == 1


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "msda_dist", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "argparse" in imported
    assert not any(name in imported for name in ("torch", "numpy", "pydantic"))


def test_training_needs_none_of_the_extras(shards):
    extras = ["mlflow", "deepspeed", "ray", "pynvml", "aiohttp", "s3fs"]
    script = f"import sys; sys.modules |= dict.fromkeys({extras}); import msda_dist.cli as c; "
    command = [sys.executable, "-c", script + "sys.exit(c.main())", "train"]
    output = finish([*command, *tiny(shards, "tracking.enabled=true")])
    assert "`tracking` extra" in output.partition("The run is in")[2]

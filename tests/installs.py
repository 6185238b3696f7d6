"""Installing this package in an environment of its own, and running each extra's commands there."""

import io
import os
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import pillow_heif
from PIL import Image

from tests.cloud_servers import azure_server, gcs_server
from tests.jobs import ROOT, tiny
from tests.pictures import draw_domains
from tests.servers import s3_server
from tests.towers import tiny_tower, use_sentencepiece

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CORE = "core"
_SECONDS = 1800
_NOT_PASSED_ON = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
"""uv compiles nothing, so without bytecode each command would compile torch again."""


def _train(name, *words, root="shards"):
    return ["train", *tiny(root, f"run.dir=runs/{name}", f"storage.cache_dir=cache/{name}", *words)]


def _build(source, out):
    return ["shards", "build", source, "--out", out, "--workers", "1"]


_LAUNCH = "launch", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--standalone"
_STUDY = [word for word in tiny("shards") if not word.startswith(("run.dir", "data.target="))]
_VIT = "model.backbone=test_vit", "model.pretrained=false", "data.image_size=32"

COMMANDS = {
    CORE: [
        _build("images", "shards"),
        [*_LAUNCH, *_train(CORE, "data.workers=1")[1:]],
        _train("frozen", *_VIT, "model.frozen=true", "train.refit=auto"),
        ["report", "runs/core"],
        ["predict", "runs/core", "images/red", "--out", "predictions.csv"],
    ],
    "deepspeed": [_train("deepspeed", "engine.strategy=deepspeed")],
    "tune": [["tune", "study.yaml", "--out", "study", *_STUDY]],
    "tracking": [["upload", "runs/core"]],
    # Loader workers read the shards, which is where an older fsspec hangs.
    "remote": [_build("images", "s3://bucket"), _train("s3", "data.workers=1", root="s3://bucket")],
    "onnx": [["export", "runs/core", "--out", "model"]],
    "names": [_train("names", "model.backbone=./tower", "model.text_head=true")],
    "lora": [_train("lora", *_VIT, "model.lora=2")],
    "heic": [_build("phone", "phone-shards")],
    "gcs": [_train("gcs", "data.workers=1", root="gs://bucket")],
    "azure": [_train("azure", "data.workers=1", root="az://bucket")],
}
"""What each extra is for. The core's come first, since the others read what they write."""


def install(venv, extras, *options):
    """Leave exactly this package, its `extras` and what they need."""
    uv = sys.executable, "-m", "uv", "--quiet", "--native-tls"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, venv], check=True)
    package = f"{ROOT}[{','.join(extras)}]" if extras else ROOT
    exactly = "--exact", "--reinstall-package", PROJECT["name"], package, *options
    subprocess.run([*uv, "pip", "install", "--python", venv, *exactly], check=True)


@contextmanager
def workplace(venv):
    """Yield a function that runs `msda` commands of `venv`, and returns those that failed."""
    with ExitStack() as exits:
        folder = exits.enter_context(tempfile.TemporaryDirectory())
        exits.enter_context(chdir(folder))
        _make_inputs()
        s3 = exits.enter_context(s3_server())
        urllib.request.urlopen(urllib.request.Request(f"{s3}/bucket", method="PUT")).close()
        env = {name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON} | {
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "XDG_CACHE_HOME": folder,
            "GLOO_SOCKET_IFNAME": "lo",
            "AWS_ENDPOINT_URL": s3,
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
            **exits.enter_context(gcs_server(Path(folder, "shards"))),
            **exits.enter_context(azure_server(Path(folder, "shards"))),
        }

        def fails(words):
            print("$ msda", *words, flush=True)
            return subprocess.run([venv / "bin/msda", *words], env=env, timeout=_SECONDS).returncode

        yield lambda commands: [f"msda {words[0]}" for words in commands if fails(words)]


def _make_inputs():
    draw_domains(Path("images"))
    Path("study.yaml").write_text("methods: [source_only]\ntargets: [red]\nseeds: [0]\n")
    use_sentencepiece(tiny_tower(Path("tower")))
    pillow_heif.register_heif_opener()
    for path in draw_domains(Path("phone"), {"blue": 3, "red": 3}).glob("*/*/*"):
        Image.open(path).save(file := io.BytesIO(), "HEIF")
        path.rename(path.with_suffix(".heic")).write_bytes(file.getvalue())

"""`make test-floors`: install the oldest versions that `pyproject.toml` allows, and use them."""

import os
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from pathlib import Path

from tests.jobs import ROOT, tiny
from tests.pictures import draw_domains
from tests.servers import s3_server

VENV = ROOT / "build/floors"
_SECONDS = 600


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (each for name, each in project["optional-dependencies"].items() if name != "dev")
    wanted = [*project["dependencies"], *(each for extra in extras for each in extra)]
    return [each.replace(">=", "==") for each in wanted if ">=" in each]


def install():
    uv = sys.executable, "-m", "uv", "--quiet", "--native-tls"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, VENV], check=True)
    packages = "--exact", "--editable", ROOT, *floors()
    subprocess.run([*uv, "pip", "install", "--python", VENV, *packages], check=True)


def commands():
    """Loader workers read the shards from S3, which is where an older fsspec hangs."""
    run, shards = "s3://floors/run", "s3://floors/shards"
    words = tiny(shards, "data.workers=1", "tracking.enabled=true", f"run.dir={run}")
    frozen = "model.backbone=vit_tiny_patch16_224", "model.pretrained=false", "model.frozen=true"
    Path("study.yaml").write_text("methods: [source_only]\ntargets: [red]\nseeds: [0]\n")
    study = [word for word in tiny(shards) if not word.startswith(("run.dir", "data.target="))]
    return [
        ["shards", "build", "images", "--out", shards, "--workers", "1"],
        ["launch", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--standalone", *words],
        ["train", *tiny(shards, *frozen, "engine.strategy=deepspeed")],
        ["report", run],
        ["export", run, "--out", "model", "--register", "floors"],
        ["predict", "model", "images/red", "--out", "predictions.csv"],
        ["tune", "study.yaml", "--out", "study", *study],
    ]


def main():
    install()
    with tempfile.TemporaryDirectory() as folder, s3_server() as url:
        os.chdir(folder)
        draw_domains(Path("images"))
        urllib.request.urlopen(urllib.request.Request(f"{url}/floors", method="PUT")).close()
        env = os.environ | {
            "PATH": f"{VENV / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "XDG_CACHE_HOME": folder,
            "GLOO_SOCKET_IFNAME": "lo",
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
        }
        failed = []
        for words in commands():
            print("$ msda", *words, flush=True)
            if subprocess.run([VENV / "bin/msda", *words], env=env, timeout=_SECONDS).returncode:
                failed.append(words[0])
    print(f"Failed: {', '.join(failed)}" if failed else "The floors hold.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

"""What the image's build needs from the network. It is fetched once, before the check."""

import hashlib
import re
import shutil
import subprocess
import sys

from tests.cluster.places import BASE, DEBS, ROOT, WHEELS


def fetch():
    _once(BASE, "bookworm", _base)
    _once(DEBS, system_packages(), _debs)
    _once(WHEELS, [(ROOT / n).read_text() for n in ("pyproject.toml", "constraints.txt")], _wheels)


def system_packages():
    dockerfile = (ROOT / "Dockerfile").read_text()
    return re.search(r"--no-install-recommends \\\n(.*) \\\n", dockerfile)[1].split()


def _once(folder, made_from, make):
    stamp, digest = folder.with_suffix(".stamp"), hashlib.sha256(repr(made_from).encode())
    if not stamp.exists() or stamp.read_text() != digest.hexdigest():
        print(f"Fetching {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make()
        stamp.write_text(digest.hexdigest())


def _base():
    """debootstrap mounts /proc in its folder, so it has mounts of its own."""
    _run("unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", BASE)
    for file in (BASE / "var/cache/apt/archives").glob("*.deb"):
        file.unlink()


def _debs():
    """A flat repository of the Dockerfile's packages, and of those that they need."""
    _run("chroot", BASE, "apt-get", "update")
    install = "install", "--yes", "--download-only", "--no-install-recommends"
    _run("chroot", BASE, "apt-get", *install, *system_packages())
    for file in (BASE / "var/cache/apt/archives").glob("*.deb"):
        file.rename(DEBS / file.name.replace("%3a", "_"))
    listing = subprocess.check_output(["dpkg-scanpackages", "."], cwd=DEBS)
    (DEBS / "Packages").write_bytes(listing)


def _wheels():
    pip = sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", WHEELS
    _run(*pip, "--constraint", ROOT / "constraints.txt", f"{ROOT}[image]", "hatchling")
    for ours in WHEELS.glob("msda_dist-*"):  # The image must build its own.
        ours.unlink()


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

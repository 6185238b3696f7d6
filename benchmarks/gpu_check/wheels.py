"""Packing the wheels that a GPU host without a network lacks, and installing them there.

python -m benchmarks.gpu_check.wheels [--has FILE] [--python VERSION]
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from benchmarks.gpu_check import ROOT

FOLDER, SITE = ROOT / "gpu-wheels", "site-packages"
HOST_PACKAGES = Path(__file__).with_name("host_packages.txt")
MOST_MEGABYTES = 60
"""The wheels and the tree together."""
_EXTRAS = ("onnx",)
"""`msda adapt` and an export need it."""
_LEFT_OUT = ("imagecodecs",)
"""It is 26 MB, and reads only images of more than 8 bits, which no part has."""
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36))]
_PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def wanted():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name in _EXTRAS for line in project["optional-dependencies"][name]]
    lines = *project["dependencies"], *extras
    return [line for line in lines if Requirement(line).name not in _LEFT_OUT]


def read_packages(path):
    """Each name's version, or None where the file gives none."""
    lines = [line.split() for line in path.read_text().splitlines()]
    pairs = [words[0].partition("==") for words in lines if words and words[0][0] not in "#-"]
    return {canonicalize_name(name): version or None for name, _, version in pairs}


def fetch_lacking(lines, has, python, fetch):
    """`fetch` each requirement that the host does not meet. It returns that one's own."""
    host = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    host |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
    waiting, has = list(map(Requirement, lines)), dict(has)
    while waiting:
        need = waiting.pop(0)
        name = canonicalize_name(need.name)
        is_met = name in has and (has[name] is None or need.specifier.contains(has[name], True))
        if not is_met and (need.marker is None or need.marker.evaluate(host)):
            has[name] = None
            waiting += map(Requirement, fetch(f"{name}{need.specifier}"))


def download(requirement, python, folder):
    """Returns the requirements of the wheel."""
    before = set(folder.iterdir())
    target = [f"--python-version={python}", *(f"--platform={each}" for each in _PLATFORMS)]
    options = ["--no-deps", "--only-binary=:all:", f"--constraint={ROOT / 'constraints.txt'}"]
    if subprocess.run([*_PIP, "download", *target, *options, "-d", folder, requirement]).returncode:
        sys.exit(f"pip found no wheel of {requirement} for Python {python} on x86-64 Linux.")
    [wheel] = set(folder.iterdir()) - before
    [info] = [each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info")]
    return metadata.PathDistribution(info).requires or []


def pack(has, python):
    """The folder changes only once every wheel has arrived, and keeps any others that it has."""
    with tempfile.TemporaryDirectory() as made:
        fetch_lacking(wanted(), has, python, lambda line: download(line, python, Path(made)))
        FOLDER.mkdir(exist_ok=True)
        for wheel in sorted(Path(made).iterdir()):
            for older in FOLDER.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
                older.unlink()
            (FOLDER / wheel.name).write_bytes(wheel.read_bytes())
            print(wheel.name)


def install(wheels, site):
    """Install into `site` those that this Python lacks, or has in an older version."""
    lacking = [wheel for wheel in wheels if _is_lacking(*parse_wheel_filename(wheel.name)[:2])]
    if lacking:
        options = "--no-index", "--no-deps", "--no-cache-dir", "--target", site
        subprocess.run([*_PIP, "install", *options, *lacking], check=True)
    return lacking


def _is_lacking(name, version):
    try:
        return Version(metadata.version(name)) < version
    except metadata.PackageNotFoundError:
        return True


def _megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6


def main():
    parser = argparse.ArgumentParser("make gpu-wheels", usage=__doc__)
    parser.add_argument("--has", type=Path, default=HOST_PACKAGES, help="the host's `pip freeze`")
    parser.add_argument("--python", default="3.12", help="the host's Python (default: 3.12)")
    arguments = parser.parse_args()
    if not arguments.has.is_file():
        parser.error(f"{arguments.has} does not exist. Give the output of `pip freeze` in a file.")
    pack(read_packages(arguments.has), arguments.python)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    wheels, tree = _megabytes(FOLDER.iterdir()), _megabytes(ROOT / name for name in tracked)
    print(f"{FOLDER} has {wheels:.1f} MB. Copy it with the tree, which has {tree:.1f} MB.")
    if wheels + tree >= MOST_MEGABYTES:
        sys.exit(f"Together they are over {MOST_MEGABYTES} MB. `tests/released` can stay behind.")


if __name__ == "__main__":
    main()

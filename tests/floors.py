"""`make test-floors`: install the oldest versions that `pyproject.toml` allows, and use them."""

import sys

from tests.installs import COMMANDS, CORE, PROJECT, install, workplace
from tests.jobs import ROOT

VENV = ROOT / "build/floors"
ROUNDS = [name for name in COMMANDS if name != "heic"], ["heic"]
"""HEIC needs a later Pillow than the core does, so it has a round of its own."""
_TWO_EXTRAS = [["export", "model", "--register", "floors"]]


def floors(extras):
    """An extra's floor takes the place of the core's."""
    lists = PROJECT["dependencies"], *(PROJECT["optional-dependencies"][name] for name in extras)
    oldest = dict(each.split(">=") for requirements in lists for each in requirements)
    return [f"{name}=={version}" for name, version in oldest.items()]


def main():
    failed = []
    with workplace(VENV) as failures_of:
        for names in ROUNDS:
            extras = [name for name in names if name != CORE]
            install(VENV, extras, *floors(extras))
            for name in names:
                failed += [f"{command} ({name})" for command in failures_of(COMMANDS[name])]
            if "onnx" in names:
                failed += failures_of(_TWO_EXTRAS)
    print(f"Failed: {', '.join(failed)}" if failed else "The floors hold.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

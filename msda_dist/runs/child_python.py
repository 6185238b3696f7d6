"""Starting one of our modules in a new interpreter."""

import os
import sys


def python_module(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment with which `module` imports just what this process would.

    Plain `python -m` looks in the working folder first, which may be another person's.
    """
    path = os.pathsep.join(entry or os.curdir for entry in sys.path)
    return [sys.executable, "-P", "-m", module], os.environ | {"PYTHONPATH": path}

"""Whether this machine has what `torch.compile` needs to build code."""

import os
import shutil
import subprocess
import sysconfig
from typing import NamedTuple

import torch
from torch.utils._triton import has_triton

from msda_dist import devices


class Lack(NamedTuple):
    what: str
    fix: str


def find_compiler(device: torch.device) -> str | None:
    """Inductor builds C++ for a CPU; on a GPU, Triton builds its launchers in C."""
    variable, names = (
        ("CC", ["gcc", "clang"]) if devices.is_gpu(device) else ("CXX", ["g++", "clang++"])
    )
    wanted = [os.environ[variable]] if variable in os.environ else names
    return next(filter(None, map(shutil.which, wanted)), None)


def lacking_to_compile(device: torch.device) -> Lack | None:
    if (compiler := find_compiler(device)) is None:
        return Lack("no compiler was found", "Install g++")
    if not _finds_python_headers(compiler):
        version = sysconfig.get_python_version()
        return Lack(
            f"{compiler} cannot include Python.h",
            f"Install Python's headers (python{version}-dev or python{version}-devel)",
        )
    if devices.is_gpu(device) and not has_triton():
        return Lack(
            "Triton is missing, or does not support this GPU",
            "Use torch's own triton package, on a GPU of compute capability 7.0 or more",
        )
    return None


def _finds_python_headers(compiler: str) -> bool:
    """The compiler itself is asked, because variables such as CPATH add to where it looks."""
    folder = sysconfig.get_path("include", "posix_prefix")
    command = [compiler, "-E", f"-I{folder}", "-x", "c", "-"]
    asked = subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True)
    return asked.returncode == 0

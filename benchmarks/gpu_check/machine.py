"""The part that comes before all others: the packed wheels, and what this machine is."""

import importlib
import os
import platform
import shutil
from importlib.metadata import version

from benchmarks.gpu_check import wheels
from benchmarks.gpu_check.outcomes import Failed, require


def installs_wheels(host):
    """They go into the scratch folder, so the host's own packages stay as they are."""
    installed = wheels.install(sorted(wheels.FOLDER.glob("*.whl")), host.scratch / wheels.SITE)
    importlib.invalidate_caches()
    return {"installed": [wheel.name for wheel in installed]}


def has_a_gpu(host):
    try:
        import simplejpeg  # noqa: F401
        import torch

        from msda_dist.devices import device_name
        from msda_dist.engine.toolchain import lacking_to_compile
    except ModuleNotFoundError as error:
        raise Failed(
            f"{error.name} is not installed. Run `make gpu-wheels` where there is a network, and "
            f"copy {wheels.FOLDER.name}/ here."
        ) from None
    require(
        host.rehearsing or torch.cuda.is_available(),
        "torch sees no GPU. `msda doctor` checks the driver; REHEARSE=1 needs none.",
    )
    device = torch.device(host.device)
    lack, cores = lacking_to_compile(device), len(os.sched_getaffinity(0))
    versions = {name: version(name) for name in ("torch", "torchvision", "timm", "numpy")}
    return {
        "summary": f"{device_name(device)}, {cores} cores, torch {versions['torch']}",
        "device": device_name(device),
        "device_memory_gb": None if host.rehearsing else torch.cuda.mem_get_info()[1] / 1e9,
        "cores": cores,
        "shared_memory_gb": shutil.disk_usage("/dev/shm").free / 1e9,
        "versions": {"python": platform.python_version(), "cuda": torch.version.cuda} | versions,
        "lacking_to_compile": lack.what if lack else None,
    }


CHECKS = {"setup": {"wheels": installs_wheels, "machine": has_a_gpu}}

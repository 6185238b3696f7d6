import time
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import torch

from msda_dist.runs import gpus, usage


def test_without_a_gpu_there_are_no_readings_and_no_noise(capfd):
    assert usage.combine([gpus.GpuMeter(torch.device("cpu")).read()]) == {}
    assert capfd.readouterr() == ("", "")


def test_readings_come_from_the_gpu_with_torchs_uuid_and_in_the_stated_units(monkeypatch):
    """The driver's calls are stood in for, because they need a GPU."""
    energy = iter([5_000, 12_000])

    def unsupported(gpu):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name, call in {
        "nvmlDeviceGetHandleByUUID": {"GPU-abc": "ours"}.__getitem__,
        "nvmlDeviceGetUtilizationRates": unsupported,
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(used=3e9),
        "nvmlDeviceGetPowerUsage": lambda gpu: 250_000,
        "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: next(energy),
    }.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.setattr(gpus, "_nvml", lambda: pynvml)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="abc"))
    reading = gpus.GpuMeter(torch.device("cuda", 1)).read()
    expected = {"gpu/memory_gb": 3, "gpu/power_watts": 500, "gpu/energy_joules": 14}
    assert usage.combine([reading, reading]) == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_only_a_real_gpu_reports_the_memory_in_use(device):
    held = torch.ones(2**28 if device == "cuda" else 1, device=device)
    assert (gpus.GpuMeter(held.device).read().get("gpu/memory_gb", 0) > 1) == (device == "cuda")


def test_the_hosts_readings_follow_the_process():
    meter = usage.Meter(torch.device("cpu"))
    time.sleep(0.2)
    idle = meter.read()
    sum(range(3_000_000))
    assert idle["host/cpu_percent"] < meter.read()["host/cpu_percent"]
    assert idle["host/memory_gb"] == pytest.approx(psutil.Process().memory_info().rss / 1e9, 0.05)

from types import SimpleNamespace

import pynvml
import pytest
import torch

from msda_dist.runs import gpus


def test_without_a_gpu_there_are_no_readings_and_no_noise(capfd):
    assert gpus.combine([gpus.GpuMeter(torch.device("cpu")).read()]) == {}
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
    assert gpus.combine([reading, reading]) == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_only_a_real_gpu_reports_the_memory_in_use(device):
    held = torch.ones(2**28 if device == "cuda" else 1, device=device)
    assert (gpus.GpuMeter(held.device).read().get("gpu/memory_gb", 0) > 1) == (device == "cuda")

"""GPU tests run on a GPU where there is one, and otherwise under the emulator. They are never skipped."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from .processes import EMULATOR, emulated

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _has_gpu():
    command = shutil.which("nvidia-smi")
    return bool(command) and b"GPU" in subprocess.run([command, "-L"], capture_output=True).stdout


if "GPU_EMULATOR" not in os.environ and not _has_gpu():
    os.environ.update(emulated())
    sys.path.insert(0, str(EMULATOR))
    runpy.run_path(str(EMULATOR / "sitecustomize.py"))
elif "GPU_EMULATOR" in os.environ:
    sys.path.append(str(EMULATOR))  # xdist's workers are given the path from before the lines above


def pytest_report_header():
    return "GPU tests run " + ("under the emulator" if "GPU_EMULATOR" in os.environ else "on a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device_name(request):
    return request.param


@pytest.fixture
def prefer_gpu(monkeypatch):
    """Makes the cost model choose the GPU for work of any size."""
    monkeypatch.setattr("gpugbdt.devices.cost_model.Workload.estimate_gpu_saving", lambda *_: 1e9)


@pytest.fixture(scope="module")
def device(device_name):
    from gpugbdt.devices import Cpu, open_gpu

    with Cpu(3) if device_name == "cpu" else open_gpu(None) as opened:
        yield opened

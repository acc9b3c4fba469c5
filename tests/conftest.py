import functools
import os
from pathlib import Path

import pytest

from tests.services import running_service
from tests.tools import lavapipe_environment, missing
from tiletune.client.api import Client
from tiletune.kernels.compilers import shaderc
from tiletune.kernels.targets import KNOWN_TARGETS, Pool
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.pools import open_device, survey

# Shared by every test and kept between runs; it is keyed by content, so nothing in it can be stale.
CACHE = Path(__file__).parents[1] / "build" / "test-cache"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "", "VK_DRIVER_FILES": os.devnull}


@functools.cache
def gpu_pool():
    return next((pool for pool in (Pool.CUDA, Pool.ROCM) if survey(pool).found), None)


def pytest_configure():
    for name in [name for name in os.environ if name.startswith("TILETUNE_")]:
        del os.environ[name]
    os.environ["TILETUNE_CACHE"] = str(CACHE)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_pool():
        pytest.skip("needs an NVIDIA or AMD GPU")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETUNE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides any GPU from the processes that the test starts."""
    for name, value in NO_GPU.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def emulator():
    return Emulator(CACHE)


@pytest.fixture(scope="session")
def gpu():
    return open_device(gpu_pool(), 0)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes this is a contract that both the emulator and real hardware must keep."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def device_for(device):
    """The same for one intrinsic: an emulator of the oldest architecture that has it, or this GPU if it has."""

    def device_for(record):
        if isinstance(device, Emulator):
            targets = (target for target in KNOWN_TARGETS if record.runs_on(target))
            return Emulator(CACHE, min(targets, key=lambda target: target.capability).architecture)
        return device if record.runs_on(device.target) else pytest.skip(f"needs another GPU than {device.target.name}")

    return device_for


@pytest.fixture(scope="session")
def lavapipe(tmp_path_factory):
    """Mesa's Vulkan driver for the CPU, under the validation layers. Anything that they report fails the session."""
    report = tmp_path_factory.mktemp("vulkan") / "validation.txt"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in lavapipe_environment(report).items():
            patch.setenv(name, value)
        survey.cache_clear()
        if [found.target.lanes for found in survey(Pool.VULKAN).found] != [8]:
            missing("lavapipe with subgroups of 8")
        device = open_device(Pool.VULKAN, 0)
        shaderc.version(device.target.architecture)  # loads it while VULKAN_SDK is set
    assert report.exists(), "the validation layers did not load"
    yield device
    assert report.read_text() == ""


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """`tiletune serve` with its emulator workers."""
    with running_service(tmp_path_factory.mktemp("service"), **NO_GPU) as running:
        yield running


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client

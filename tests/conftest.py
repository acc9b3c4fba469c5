import functools
import os
from pathlib import Path

import pytest

from tests.services import running_service
from tiletune.client.api import Client
from tiletune.runtime.cuda.device import CudaDevice
from tiletune.runtime.cuda.driver import local_gpus
from tiletune.runtime.emulator.device import Emulator

# Shared by every test and kept between runs; it is keyed by content, so nothing in it can be stale.
CACHE = Path(__file__).parents[1] / "build" / "test-cache"
gpus = functools.cache(local_gpus)


def pytest_configure():
    for name in [name for name in os.environ if name.startswith("TILETUNE_")]:
        del os.environ[name]
    os.environ["TILETUNE_CACHE"] = str(CACHE)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpus():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILETUNE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides any GPU from the processes that the test starts."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def emulator():
    return Emulator(CACHE)


@pytest.fixture(scope="session")
def gpu():
    return CudaDevice.exclusive(0)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A test that takes this is a contract that both the emulator and real hardware must keep."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """`tiletune serve` with its emulator worker."""
    with running_service(tmp_path_factory.mktemp("service"), CUDA_VISIBLE_DEVICES="") as running:
        yield running


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client

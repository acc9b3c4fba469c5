"""What this machine can work with: its GPUs, and the tools that a worker needs."""

import tempfile
from pathlib import Path

from filelock import FileLock

from tiletune.kernels import nvrtc
from tiletune.kernels.errors import MissingTool
from tiletune.runtime.cuda import driver
from tiletune.runtime.emulator.build import find_compiler
from tiletune.workers.on_device import Station


def local_stations() -> list[Station]:
    gpus = driver.local_gpus()
    return [Station(**gpu._asdict(), driver=driver.driver_version()) for gpu in gpus]


def check_tools(station: Station | None) -> None:
    major, _ = nvrtc.version()
    if station is None:
        find_compiler()
    elif station.driver < major * 1000:
        raise MissingTool(
            f"the NVIDIA driver is for CUDA {station.driver // 1000}; the kernels need one for CUDA {major}"
        )


def gpu_lock(station: Station) -> FileLock:
    """Outside any home folder: two workers that time on one GPU spoil each other's figures, whoever runs them."""
    return FileLock(Path(tempfile.gettempdir(), f"tiletune-gpu-{station.uuid}.lock"), mode=0o666)

"""What this machine can work with: its GPUs, and the tools that a worker needs."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tiletune.kernels import nvrtc
from tiletune.kernels.errors import MissingTool, Refusal
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target, find_target
from tiletune.runtime.cuda import driver
from tiletune.runtime.emulator.build import find_compiler
from tiletune.workers.on_device import Station


class Post(NamedTuple):
    """What one worker works on."""

    pool: Pool
    station: Station | None  # None: the pool's emulator

    @property
    def options(self) -> list[str]:
        """Those that make `tiletune worker` take this post."""
        return ["--pool", self.pool, *(["--device", str(self.station.ordinal)] if self.station else ["--emulator"])]

    def __str__(self) -> str:
        if self.station:
            return f"{self.pool} device {self.station.ordinal} ({self.station.target.name})"
        return f"the {self.pool} emulator"


def local_stations() -> list[Station]:
    gpus = driver.local_gpus()
    return [Station(**gpu._asdict(), driver=driver.driver_version()) for gpu in gpus]


def local_posts() -> list[Post]:
    """The workers that `tiletune serve` starts."""
    return [Post(Pool.CUDA, station) for station in local_stations()] or [Post(Pool.CUDA, None)]


def chosen_post(pool: str | None, device: int | None, emulator: bool) -> Post:
    """From the options of `tiletune worker`."""
    if pool and pool.lower() != Pool.CUDA:
        raise Refusal("pool", f"there are no {pool} workers. The pools are: {Pool.CUDA}")
    stations = [] if emulator else local_stations()
    if device is not None and device >= len(stations):
        found = ", ".join(f"{station.ordinal} ({station.target.name})" for station in stations) or "none"
        raise Refusal("device", f"there is no GPU {device}. This machine has: {found}")
    return Post(Pool.CUDA, stations[device or 0] if stations else None)


def posts_for(name: str | None, pool: Pool | None) -> tuple[Target, list[Post]]:
    """The target that a job means on this machine, and its local devices, or else the emulator."""
    stations = local_stations()
    target = find_target(name, pool, [*(station.target for station in stations), *KNOWN_TARGETS])
    posts = [Post(target.pool, station) for station in stations if station.target.name == target.name]
    return target, posts or [Post(target.pool, None)]


def check_tools(post: Post) -> str:
    """Returns the name and version of the post's compiler."""
    major, minor = nvrtc.version()
    if post.station is None:
        find_compiler()
    elif post.station.driver < major * 1000:
        raise MissingTool(
            f"the NVIDIA driver is for CUDA {post.station.driver // 1000}; the kernels need one for CUDA {major}"
        )
    return f"nvrtc {major}.{minor}"


def gpu_lock(station: Station) -> FileLock:
    """Outside any home folder: two workers that time on one GPU spoil each other's figures, whoever runs them."""
    return FileLock(Path(tempfile.gettempdir(), f"tiletune-gpu-{station.uuid}.lock"), mode=0o666)

"""What this machine can work with: its devices, and the tools that a worker needs."""

import logging
import tempfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from tiletune.kernels.compilers import compiler_for
from tiletune.kernels.errors import MissingTool, Refusal
from tiletune.kernels.record import Record
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target, find_target, version_text
from tiletune.runtime.emulator.build import find_compiler
from tiletune.runtime.pools import survey

# Vulkan has no emulator: without a GPU it runs on lavapipe.
EMULATED_POOLS = Pool.CUDA, Pool.ROCM

log = logging.getLogger(__name__)


class Station(Record):
    """A real device: the function that opens it, and what else a worker needs to know."""

    opener: str = "tiletune.runtime.pools:open_device"
    ordinal: int
    uuid: str
    driver: int
    target: Target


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


def device_posts(pool: Pool) -> list[Post]:
    return [Post(pool, Station(**found._asdict())) for found in survey(pool).found]


def local_posts() -> list[Post]:
    """The workers that `tiletune serve` starts. A pool that lacks a tool says so, and does not stop the others."""
    posts = []
    for pool in Pool:
        for line in survey(pool).unusable:
            log.warning(line)
        for post in device_posts(pool) or [Post(pool, None)] * (pool in EMULATED_POOLS):
            try:
                check_tools(post)
                posts.append(post)
            except MissingTool as error:
                log.warning("no worker for %s: %s", post, error)
    return posts


def chosen_post(name: str | None, device: int | None, emulator: bool) -> Post:
    """From the options of `tiletune worker`. The pool defaults to the first that has a device here."""
    if name is None:
        pool = next((pool for pool in EMULATED_POOLS if not emulator and device_posts(pool)), Pool.CUDA)
    elif name.strip().lower() in tuple(Pool):
        pool = Pool(name.strip().lower())
    else:
        raise Refusal("pool", f"unknown pool {name!r:.42}. The pools are: {', '.join(Pool)}")
    posts = [] if emulator else device_posts(pool)
    chosen = [post for post in posts if post.station and device in (None, post.station.ordinal)]
    if pool not in EMULATED_POOLS and not posts:
        raise Refusal("emulator", f"{pool} has none: use lavapipe") if emulator else _no_device(pool)
    if device is not None and not chosen:
        raise Refusal("device", f"there is no {pool} device {device}. Here: {', '.join(map(str, posts)) or 'none'}")
    return chosen[0] if chosen else Post(pool, None)


def posts_for(name: str | None, pool: Pool | None) -> tuple[Target, list[Post]]:
    """The target that a job means on this machine, and its local devices, or else the emulator."""

    def among(*pools: Pool) -> tuple[Target, list[Post]]:
        local = [(post, post.station.target) for each in pools for post in device_posts(each) if post.station]
        target = find_target(name, pool, [*(target for _, target in local), *KNOWN_TARGETS])
        posts = [post for post, model in local if (model.pool, model.name) == (target.pool, target.name)]
        return target, posts or [Post(target.pool, None)]

    if pool == Pool.VULKAN and not device_posts(pool):
        raise _no_device(pool)
    try:
        return among(*[pool] if pool else EMULATED_POOLS)
    except Refusal:  # Vulkan is slow to start, so it is asked only about a name that nothing else knows
        return among(*Pool)


def check_tools(post: Post) -> str:
    """Returns the name and version of the post's compiler."""
    architecture = (post.station.target if post.station else find_target(None, post.pool)).architecture
    compiler = compiler_for(architecture)
    version, needed = compiler.version(architecture), compiler.min_driver(architecture)
    if post.station is None:
        find_compiler()
    elif post.station.driver < needed:
        found = version_text(post.station.driver)
        raise MissingTool(f"the {post.pool} driver is for version {found}; the kernels need {version_text(needed)}")
    return version


def gpu_lock(station: Station) -> FileLock:
    """Outside any home folder: two workers that time on one GPU spoil each other's figures, whoever runs them."""
    return FileLock(Path(tempfile.gettempdir(), f"tiletune-gpu-{station.uuid}.lock"), mode=0o666)


def _no_device(pool: Pool) -> MissingTool:
    return MissingTool("; ".join(survey(pool).unusable) or survey(pool).absence)

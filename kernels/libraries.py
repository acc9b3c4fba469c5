"""Finds the Vulkan loader and compiler, which a distribution often lacks in a recent enough version."""

import contextlib
import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from tiletune.kernels.errors import MissingTool


def load_vulkan_library(names: Sequence[str], advice: str) -> ctypes.CDLL:
    """From the Vulkan SDK, the active conda environment, or the system, in that order."""
    folders = [
        Path(prefix, "lib") for variable in ("VULKAN_SDK", "CONDA_PREFIX") if (prefix := os.environ.get(variable))
    ]
    for path in *(folder / name for folder in folders for name in names), *names:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(path))
    raise MissingTool(f"{names[0]} was not found. {advice}")

"""Finds the Vulkan loader and compiler, which a distribution often lacks in a recent enough version."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tiletune.kernels.errors import MissingTool


def load_vulkan_library(names: Sequence[str], advice: str) -> ctypes.CDLL:
    """From the Vulkan SDK, the active conda environment, beside the `glslc` on the path, or the system."""
    folders = [
        Path(prefix, "lib") for variable in ("VULKAN_SDK", "CONDA_PREFIX") if (prefix := os.environ.get(variable))
    ]
    folders += [Path(glslc).parents[1] / "lib" for glslc in [shutil.which("glslc")] if glslc]
    for path in *(folder / name for folder in folders for name in names), *names:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(path))
    raise MissingTool(f"{names[0]} was not found. {advice}")

"""Builds the emulator, and kernels for it, with the system's C++ compiler."""

import ctypes
import functools
import platform
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tiletune.kernels.cache import cached
from tiletune.kernels.errors import CompileError, MissingTool

_SOURCES = Path(__file__).with_name("cpp")
# The fortified longjmp refuses to change stacks.
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing")


def find_compiler() -> str:
    compiler = shutil.which("g++") or shutil.which("clang++")
    if compiler is None:
        raise MissingTool("emulating a GPU needs a C++ compiler. Install g++ or clang++")
    return compiler


@functools.cache
def _identity() -> list[str]:
    version = subprocess.run([find_compiler(), "--version"], capture_output=True, text=True, check=True).stdout
    return [version, platform.machine(), *_FLAGS, *(path.read_text() for path in sorted(_SOURCES.iterdir()))]


def _build(source: str, options: tuple[str, ...], cache: Path) -> Path:
    def run(output: Path) -> None:
        command = [find_compiler(), *_FLAGS, *options, "-I", str(_SOURCES), "-x", "c++", "-", "-o", str(output)]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        if result.returncode:
            raise CompileError(result.stderr.strip())

    return cached(cache / "emulator", [source, *options, *_identity()], ".so", run)


@functools.cache
def load_machine(cache: Path) -> ctypes.CDLL:
    """Loaded globally: kernels find their instructions in it."""
    options = ("-O3", "-fno-semantic-interposition", "-fvisibility-inlines-hidden")
    return ctypes.CDLL(str(_build('#include "scheduler.cpp"', options, cache)), ctypes.RTLD_GLOBAL)


def load_kernel(source: str, entries: Iterable[str], cache: Path) -> ctypes.CDLL:
    load_machine(cache)
    # Kernels use the same names for different things, so nothing of one may be visible to another.
    unit = f'#include "instructions.h"\nnamespace {{\n{source}\n}}\n' + "".join(
        f"EXPORT_KERNEL({entry})\n" for entry in entries
    )
    return ctypes.CDLL(str(_build(unit, ("-O1",), cache)))

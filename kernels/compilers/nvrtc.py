"""CUDA source to a cubin. Through ctypes, because Volta needs a second, older NVRTC beside the current one."""

import contextlib
import ctypes
import functools
import re
from importlib import metadata
from typing import Any

from tiletune.kernels.binary import Binary, Build
from tiletune.kernels.errors import CompileError, MissingTool
from tiletune.kernels.targets import capability_of

# NVRTC's own cache would load the driver. ptxas reports registers and spills only when verbose.
FLAGS: tuple[str, ...] = ("-std=c++17", "-default-device", "--no-cache", "--ptxas-options=-v", "-diag-suppress=177,550")
_PACKAGES = {13: ("nvidia-cuda-nvrtc", "cuda"), 12: ("nvidia-cuda-nvrtc-cu12", "volta")}


def _major(architecture: str) -> int:
    return 12 if capability_of(architecture) < 75 else 13


@functools.cache
def _library(major: int) -> Any:
    package, extra = _PACKAGES[major]
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(f"libnvrtc.so.{major}")  # a toolkit's
        reason = "CUDA 13 cannot build for Volta, and NVRTC 12" if major == 12 else "NVRTC"
        raise MissingTool(f"{reason} is not installed: pip install {package} (tiletune's `{extra}` extra)") from None
    # NVRTC looks for its builtins by name, and finds them only if they are already loaded.
    stems = "libnvrtc-builtins.so", "libnvrtc.so"
    return [ctypes.CDLL(str(file.locate())) for stem in stems for file in files if file.name.startswith(stem)][-1]


def version(architecture: str) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library(_major(architecture)).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"nvrtc {major.value}.{minor.value}"


def min_driver(architecture: str) -> int:
    """A cubin loads on any driver of its compiler's major version."""
    return 1000 * _major(architecture)


def build(source: str, architecture: str) -> Binary:
    code, log = _compile(source, architecture, "CUBIN")
    # The report of the main kernel; a pre-pass has its own.
    report = log.partition("Function properties for matmul")[2]
    facts = Build(
        architecture=architecture,
        compiler=version(architecture),
        min_driver=min_driver(architecture),
        registers=int(re.findall(r"Used (\d+) registers", report)[0]),
        spill_bytes=int(re.findall(r"(\d+) bytes spill stores", report)[0]),
    )
    return Binary(code=code, build=facts, log=log)


def assembly(source: str, architecture: str) -> str:
    return _compile(source, architecture, "PTX")[0].rstrip(b"\0").decode()


def _compile(source: str, architecture: str, product: str) -> tuple[bytes, str]:
    nvrtc, program = _library(_major(architecture)), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    options = [flag.encode() for flag in (f"-arch={architecture}", *FLAGS)]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"matmul.cu", 0, None, None)
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = fetch("ProgramLog").rstrip(b"\0").decode()
        if status:
            raise CompileError(log.strip() or f"NVRTC failed with status {status}")
        return fetch(product), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))

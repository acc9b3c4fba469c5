"""Compiles CUDA source to a cubin with NVRTC, which needs no GPU, driver or headers."""

import functools
import re
from pathlib import Path
from typing import Any

from tiletune.kernels.binary import Binary, Build
from tiletune.kernels.cache import cached
from tiletune.kernels.errors import CompileError, MissingTool

# NVRTC's own cache would load the driver. ptxas reports registers and spills only when verbose.
_FLAGS = ("-std=c++17", "-default-device", "--no-cache", "--ptxas-options=-v", "-diag-suppress=177,550")


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise MissingTool(
            "NVRTC is not installed. Install tiletune's `cuda` extra: pip install '.[server,cuda]'"
        ) from error
    return nvrtc


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def compile_cached(source: str, architecture: str, cache: Path) -> Binary:
    def build(path: Path) -> None:
        path.write_text(compile_cubin(source, architecture).model_dump_json())

    path = cached(cache / "cubins", [source, architecture, *_FLAGS, str(version())], ".json", build)
    return Binary.model_validate_json(path.read_bytes())


def compile_cubin(source: str, architecture: str) -> Binary:
    nvrtc = _library()
    options = [flag.encode() for flag in (f"-arch={architecture}", *_FLAGS)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"matmul.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log.strip() or status.name)
        code = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    major, minor = version()
    build = Build(
        architecture=architecture,
        compiler=f"nvrtc {major}.{minor}",
        min_driver=major * 1000,  # a cubin loads on any driver of its compiler's major version
        registers=int(re.findall(r"Used (\d+) registers", log)[0]),
        spill_bytes=int(re.findall(r"(\d+) bytes spill stores", log)[0]),
    )
    return Binary(code=code, build=build, log=log)


def _fetch(program: Any, size: Any, read: Any) -> bytes:
    buffer = bytearray(size(program)[1])
    read(program, buffer)
    return bytes(buffer)

"""From source to a binary, for any architecture. None of the compilers needs a GPU."""

from pathlib import Path
from typing import Protocol

from tiletune.kernels.binary import Binary
from tiletune.kernels.cache import cached
from tiletune.kernels.compilers import amdgpu, nvrtc, shaderc
from tiletune.kernels.targets import Pool


class Compiler(Protocol):
    """Each function raises `MissingTool`, with what to install, where the compiler is missing."""

    FLAGS: tuple[str, ...]

    def version(self, architecture: str) -> str: ...
    def min_driver(self, architecture: str) -> int: ...
    def build(self, source: str, architecture: str) -> Binary: ...

    def assembly(self, source: str, architecture: str) -> str:
        """PTX, AMDGPU or SPIR-V, as text."""


_COMPILERS: dict[Pool, Compiler] = {Pool.CUDA: nvrtc, Pool.ROCM: amdgpu, Pool.VULKAN: shaderc}


def compiler_for(architecture: str) -> Compiler:
    return _COMPILERS[Pool.of(architecture)]


def compile_cached(source: str, architecture: str, cache: Path) -> Binary:
    compiler = compiler_for(architecture)

    def build(path: Path) -> None:
        path.write_text(compiler.build(source, architecture).model_dump_json())

    inputs = [source, architecture, *compiler.FLAGS, compiler.version(architecture)]
    return Binary.model_validate_json(cached(cache / "binaries", inputs, ".json", build).read_bytes())

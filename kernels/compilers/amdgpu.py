"""HIP source to an AMDGPU code object, with clang."""

import functools
import os
import re
import shutil
import struct
import subprocess
from typing import Any

from tiletune.kernels.binary import Binary, Build
from tiletune.kernels.errors import CompileError, MissingTool

# Without -fuse-cuid=none two builds differ. Lax conversions would let a vector of the wrong type pass.
FLAGS: tuple[str, ...] = (
    *("-x", "hip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib", "-O3", "-std=c++17"),
    *("-fuse-cuid=none", "-mcode-object-version=5", "-flax-vector-conversions=none", "-w"),
)
_NOTE_TYPE, _NOTE_NAME = 32, b"AMDGPU\0"


@functools.cache
def _clang() -> str:
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    if clang := shutil.which(f"{rocm}/llvm/bin/clang") or (shutil.which("ld.lld-22") and shutil.which("clang-22")):
        return clang
    raise MissingTool("compiling for AMD needs ROCm 7, or clang 22 with its linker: apt-get install clang-22 lld-22")


@functools.cache
def version(architecture: str) -> str:
    banner = subprocess.run([_clang(), "--version"], capture_output=True, text=True, check=True).stdout
    return re.sub(r" version| \(.*", "", banner.splitlines()[0])


def min_driver(architecture: str) -> int:
    """ROCm 6 loads version 5 code objects; the two newest chips came later."""
    return {"gfx950": 7000, "gfx1201": 6040}.get(architecture, 6000)


def build(source: str, architecture: str) -> Binary:
    code = _compile(source, architecture)
    kernel = next(kernel for kernel in metadata(code)["amdhsa.kernels"] if kernel[".name"] == "matmul")
    facts = Build(
        architecture=architecture,
        compiler=version(architecture),
        min_driver=min_driver(architecture),
        registers=kernel[".vgpr_count"],
        spill_bytes=kernel[".private_segment_fixed_size"],
        static_shared_bytes=kernel[".group_segment_fixed_size"],
    )
    return Binary(code=code, build=facts, log="")


def assembly(source: str, architecture: str) -> str:
    return _compile(source, architecture, "-S").decode()


def metadata(code: bytes) -> Any:
    """A code object describes its kernels in an ELF note: two sizes, a type, a name padded to 8 bytes, and msgpack."""
    import msgpack  # only the server extra has it, and `tiletune doctor` imports this module without

    at = code.index(struct.pack("<I", _NOTE_TYPE) + _NOTE_NAME)
    (size,) = struct.unpack_from("<I", code, at - 4)
    return msgpack.unpackb(code[at + 12 : at + 12 + size])


def _compile(source: str, architecture: str, *options: str) -> bytes:
    command = [_clang(), *FLAGS, f"--offload-arch={architecture}", *options, "-", "-o", "-"]
    result = subprocess.run(command, input=source.encode(), capture_output=True)
    if result.returncode:
        raise CompileError(result.stderr.decode().strip())
    return result.stdout

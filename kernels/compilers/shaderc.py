"""GLSL to SPIR-V, with libshaderc."""

import ctypes
import functools
import struct
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from tiletune.kernels.binary import Binary, Build
from tiletune.kernels.errors import CompileError, MissingTool
from tiletune.kernels.libraries import load_vulkan_library

FLAGS: tuple[str, ...] = ("vulkan1.3",)
_ADVICE = "Install shaderc 2024 or later: conda-forge's `shaderc`, or the Vulkan SDK"
# From shaderc.h and env.h.
_COMPUTE_SHADER, _TARGET_VULKAN, _VULKAN_1_3 = 2, 0, 1 << 22 | 3 << 12
_COMPILE = c_void_p, (c_void_p, c_char_p, c_size_t, c_int, c_char_p, c_char_p, c_void_p)
_SIGNATURES = {
    "compiler_initialize": (c_void_p, ()),
    "compile_options_initialize": (c_void_p, ()),
    "compile_options_set_target_env": (None, (c_void_p, c_int, c_int)),
    "compile_into_spv": _COMPILE,
    "compile_into_spv_assembly": _COMPILE,
    "result_get_compilation_status": (c_int, (c_void_p,)),
    "result_get_error_message": (c_char_p, (c_void_p,)),
    "result_get_length": (c_size_t, (c_void_p,)),
    "result_get_bytes": (c_void_p, (c_void_p,)),
    "result_release": (None, (c_void_p,)),
}
_PROBE = "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}"


@functools.cache
def _session() -> tuple[Any, int, int]:
    """The library, a compiler and its options. Drivers optimise SPIR-V themselves, so shaderc does not."""
    library = load_vulkan_library(("libshaderc.so.1", "libshaderc_shared.so.1"), _ADVICE)
    for name, signature in _SIGNATURES.items():
        function = getattr(library, f"shaderc_{name}")
        function.restype, function.argtypes = signature
    options = library.shaderc_compile_options_initialize()
    library.shaderc_compile_options_set_target_env(options, _TARGET_VULKAN, _VULKAN_1_3)
    return library, library.shaderc_compiler_initialize(), options


@functools.cache
def version(architecture: str) -> str:
    """shaderc has no call for it, but a module's header names its generator's revision."""
    try:
        (revision,) = struct.unpack_from("<H", _compile(_PROBE, "spv"), 8)
    except CompileError:
        raise MissingTool(f"this libshaderc is too old for cooperative matrices. {_ADVICE}") from None
    return f"shaderc generator {revision}"


def min_driver(architecture: str) -> int:
    return 1030


def build(source: str, architecture: str) -> Binary:
    facts = Build(
        architecture=architecture,
        compiler=version(architecture),
        min_driver=min_driver(architecture),
        registers=None,
        spill_bytes=None,
    )
    return Binary(code=_compile(source, "spv"), build=facts, log="")


def assembly(source: str, architecture: str) -> str:
    return _compile(source, "spv_assembly").decode()


def _compile(source: str, product: str) -> bytes:
    (library, compiler, options), text = _session(), source.encode()
    compile_into = getattr(library, f"shaderc_compile_into_{product}")
    result = compile_into(compiler, text, len(text), _COMPUTE_SHADER, b"matmul.comp", b"main", options)
    try:
        if library.shaderc_result_get_compilation_status(result):
            raise CompileError(library.shaderc_result_get_error_message(result).decode().strip())
        return ctypes.string_at(library.shaderc_result_get_bytes(result), library.shaderc_result_get_length(result))
    finally:
        library.shaderc_result_release(result)

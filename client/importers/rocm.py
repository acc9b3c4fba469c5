"""What hipBLASLt and rocBLAS log: a bench command for each call, or a YAML profile with call counts."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from tiletune.client.importers.collector import Collector, Fields, numbered_lines
from tiletune.client.importers.documents import line_of
from tiletune.client.importers.operands import Operand, column_major, element_type, flag, number, transposed, whole
from tiletune.kernels.dtypes import DType

NAME = "bench command"
MARK = re.compile(r"blas(?:lt)?-bench(?:\.exe)?\s+-")
_COMMAND = re.compile(r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\s")
_UNIQ_COUNT = re.compile(r"(\d{1,15})\s")
_OPTION = re.compile(r"\s--?([A-Za-z]\w*)(?:[=\s]\s*(?!--?[A-Za-z])(\S+))?")
_ALIASES = {
    "f": "function",
    "r": "precision",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposea": "transa",
    "transposeb": "transb",
    "batch": "batch_count",
    "rocblas_function": "function",
}
_FUNCTION = re.compile(r"matmul|(?:rocblas_)?([hsdcz]?)gemm(?:_strided_batched)?(?:_ex)?(?:_64)?")
_TYPES = {"h": "f16", "s": "f32", "f8_r": "e4m3", "bf8_r": "e5m2", "f8_fnuz_r": "e4m3fnuz", "bf8_fnuz_r": "e5m2fnuz"}
_TYPES |= {f"{name}_r": name for name in ("f16", "bf16", "f32", "i8", "i32")} | {"d": "f64"}
_SCALES = {
    "0": None,
    "false": None,
    "s": "tensor",
    "1": "tensor",
    "true": "tensor",
    "v": "row_column",
    "2": "row_column",
}
_STRIDES = ("ld{}", "stride_{}")
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu", "swish": "silu", "silu": "silu"}
_UNSUPPORTED = {
    "gradient": "a gradient epilogue",
    "use_e": "an auxiliary output",
    "scalealpha_vector": "a vector alpha",
    "swizzlea": "a swizzled operand",
    "swizzleb": "a swizzled operand",
    "grouped_gemm": "a grouped matmul",
    "batch_mode": "a batch given as an array of pointers",
}


def read(text: str, found: Collector) -> str:
    command = functools.partial(_command, found)
    for line_number, line in numbered_lines(text):
        if match := _COMMAND.search(line):
            count = _UNIQ_COUNT.match(line)
            found.add(line_number, command, line[match.start() :], int(count[1]) if count else 1)
        else:
            found.skip(line_number, "it is not a hipblaslt-bench or rocblas-bench command")
    return "log of bench commands"


def is_profile(items: list[Any]) -> bool:
    return any(isinstance(item, dict) and "function" in _settings(item) for item in items)


def read_profile(items: list[Any], found: Collector) -> str:
    def read_item(item: object) -> Fields:
        settings = _settings(item) if isinstance(item, dict) else {}
        if "function" not in settings:
            raise ValueError("it names no function")
        return _call(found, settings, hipblaslt=settings["function"] == "matmul")

    for item in items:
        found.add(line_of(item), read_item, item)
    return "hipBLASLt or rocBLAS profile"


def _settings(given: Mapping[Any, Any]) -> dict[str, str]:
    lowered = {str(name).lower(): str(value).strip("\"' ").lower() for name, value in given.items()}
    return {_ALIASES.get(name, name): value for name, value in lowered.items()}


def _command(found: Collector, line: str) -> Fields:
    settings = _settings({name: value or "true" for name, value in _OPTION.findall(line)})
    return _call(found, settings, hipblaslt=line.startswith("hipblaslt"))


def _call(found: Collector, given: dict[str, str], hipblaslt: bool) -> Fields:
    name = given.get("function", "matmul" if hipblaslt else "a command without -f")
    if not (function := _FUNCTION.fullmatch(name)):
        raise ValueError(f"{name[:40]} is not a plain or strided-batched matmul")
    for setting, what in _UNSUPPORTED.items():
        if flag(setting, given.get(setting, False)):
            raise ValueError(f"{what} is unsupported")
    # The bench programs would run 128 for a missing size, but a logged call has all three: the line was cut short.
    if missing := [size for size in "mnk" if size not in given]:
        raise ValueError(f"it does not give {' or '.join(missing)}")
    m, n, k = (whole(size, given[size]) for size in "mnk")
    precision = function[1] or given.get("precision", "f16_r" if hipblaslt else "f32_r")
    compute = given.get("compute_type", "f32_r" if hipblaslt else precision).removeprefix("c_")
    if compute not in ("h", "s", "f16_r", "f32_r", "xf32_r", "i32_r"):
        raise ValueError(f"the compute type {compute[:40]!r} is unsupported")

    def operand(*letters: str) -> Operand:
        """The output is D, or C where the function has no D."""

        def first(key: str) -> str | None:
            return next((given[key.format(letter)] for letter in letters if key.format(letter) in given), None)

        dtype = element_type(first("{}_type") or precision, _TYPES)
        if compute == "xf32_r" and dtype == DType.F32 and "d" not in letters:
            dtype = DType.TF32
        ld, stride = (None if (text := first(key)) is None else whole(key.format(letters[0]), text) for key in _STRIDES)
        return Operand(dtype, transposed(f"trans{letters[0]}", first("trans{}") or "N"), ld, stride)

    a, b, out = operand("a"), operand("b"), operand("d", "c")
    if DType.E4M3 in (a.dtype, b.dtype) or DType.E5M2 in (a.dtype, b.dtype):
        found.note("f8_r and bf8_r are read as e4m3 and e5m2. A log from gfx942 may mean e4m3fnuz and e5m2fnuz by them")
    batch = whole("batch_count", given.get("batch_count", 1)) if hipblaslt or "batched" in name else 1
    epilogue = _epilogue(given) | {"accumulate": "f16" if compute in ("h", "f16_r") else None}
    if epilogue["bias"] and _TYPES.get(given.get("bias_type", ""), out.dtype) != out.dtype:
        found.note("some calls have a bias of another type than their output; the kernels take it in the output's type")
    return column_major(m, n, k, a, b, out, batch, **epilogue) | {"count": given.get("call_count", 1)}


def _epilogue(given: dict[str, str]) -> Fields:
    bias = flag("bias_vector", given.get("bias_vector", False))
    if bias and given.get("bias_source", "d") != "d":
        raise ValueError("a bias taken from A or B is unsupported")
    activation = given.get("activation_type", "none")
    if activation not in _ACTIVATIONS:
        raise ValueError(f"the activation {activation[:40]!r} is unsupported")
    modes = {given.get("scalea", "0"), given.get("scaleb", "0")}
    if not modes <= _SCALES.keys():
        raise ValueError("block scales are unsupported; a scale is per tensor, or per row and column")
    scales = {_SCALES[mode] for mode in modes}
    return {
        "bias": bias,
        "activation": _ACTIVATIONS[activation],
        "scale": next((scale for scale in ("row_column", "tensor") if scale in scales), None),
        "alpha": number("alpha", given.get("alpha", 1)) != 1,
        "beta": number("beta", given.get("beta", 0)) != 0,
    }

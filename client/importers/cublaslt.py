"""The trace that cuBLASLt writes under CUBLASLT_LOG_LEVEL=2. hipBLASLt's has the same layout."""

import functools
import re

from tiletune.client.importers.collector import Collector, Fields, numbered_lines, required
from tiletune.client.importers.operands import Operand, column_major, element_type, number, row_major, transposed, whole
from tiletune.client.importers.tables import squeezed
from tiletune.kernels.dtypes import DType

NAME = "cuBLASLt"
MARK = re.compile(r"\]\[(?:cublasLt|HIPBLASLT|hipblaslt|rocblaslt)\]\[")
_CALL = re.compile(r"\[Trace\]\[(?:cublasLt\w*Matmul|rocblaslt_matmul)\]")
_PARTS = re.compile(r" ((?:[ABD]d|computeD)esc=\[[^\[\]]*\]|(?:alpha|beta)=\S+)")
_ADDRESS = re.compile(r"=0[xX]0*[1-9a-fA-F]\w*")
_TYPES = {"r_16f": "f16", "r_16bf": "bf16", "r_32f": "f32", "r_8i": "s8", "r_4i": "s4", "r_32i": "s32"} | {
    f"r_8f_{name}{suffix}": name + suffix.strip("_") for name in ("e4m3", "e5m2") for suffix in ("", "_fnuz")
}
_LAYOUT_KEYS = {"type", "rows", "cols", "ld", "order", "batchcount", "stridedbatchoffset", "batchstride"}
_EPILOGUE = re.compile(r"DEFAULT|BIAS|(RELU|GELU)(_BIAS)?")


def read(text: str, found: Collector) -> str:
    call = functools.partial(_call, found)
    for line_number, line in numbered_lines(text):
        if _CALL.search(line):
            # Without its time and addresses, a call reads the same each time that it is made.
            found.add(line_number, call, _ADDRESS.sub("=set", "\n".join(_PARTS.findall(line))))
        elif not MARK.search(line):
            found.skip(line_number, "it is not a line of the library's log")
    if not _CALL.search(text):
        found.note("the log has no [Trace] line of a matmul. Record it with CUBLASLT_LOG_LEVEL=2")
    return "cuBLASLt log"


def _call(found: Collector, text: str) -> Fields:
    parts = dict(part.split("=", 1) for part in text.splitlines())
    a, b, d, compute = (_settings(required(parts, name)) for name in ("Adesc", "Bdesc", "Ddesc", "computeDesc"))
    trans_a, trans_b = (transposed(name, compute.get(name, "N")) for name in ("transa", "transb"))
    m, n = (whole(name, required(d, name)) for name in ("rows", "cols"))
    k = whole("k", required(a, "rows" if trans_a else "cols"))
    if k != whole("k", required(b, "cols" if trans_b else "rows")):
        raise ValueError("A and B do not agree on k")
    by_rows = _by_rows(d)
    tf32 = "TF32" in compute.get("computetype", "")
    operands = (
        _operand(a, trans_a ^ _by_rows(a) ^ by_rows, tf32),
        _operand(b, trans_b ^ _by_rows(b) ^ by_rows, tf32),
        _operand(d, False, tf32=False),
    )
    epilogue = _epilogue(compute)
    if by_rows and epilogue["bias"]:
        raise ValueError("a bias along M is unsupported, and that is what a row-major D has")
    for name, neutral in ("alpha", 1), ("beta", 0):
        value = parts.get(name, neutral)
        if value == "?":
            found.note(f"the log does not show {name} for some calls, so their kernels take it at run time")
        epilogue[name] = value == "?" or number(name, value) != neutral
    batch = whole("batchCount", d.get("batchcount", 1))
    return (row_major if by_rows else column_major)(m, n, k, *operands, batch, **epilogue)


def _settings(text: str) -> dict[str, str]:
    pairs = (word.partition("=") for word in text.strip("[]").split())
    return {squeezed(name): value for name, _, value in pairs if value.lower() != "0x0"}


def _by_rows(layout: dict[str, str]) -> bool:
    order = layout.get("order", "ORDER_COL")
    if order not in ("ORDER_COL", "ORDER_ROW"):
        raise ValueError(f"the layout {order[:40]} is unsupported: it must be row or column, not interleaved")
    return order == "ORDER_ROW"


def _operand(layout: dict[str, str], flipped: bool, tf32: bool) -> Operand:
    if unknown := layout.keys() - _LAYOUT_KEYS:
        raise ValueError(f"the matrix attribute {min(unknown)[:40]!r} is unsupported")
    dtype = element_type(required(layout, "type"), _TYPES)
    # The log leaves out defaults, and a batch's default stride is 0.
    stride = whole("batch stride", layout.get("stridedbatchoffset", layout.get("batchstride", 0)))
    ld = whole("ld", required(layout, "ld"))
    return Operand(DType.TF32 if tf32 and dtype == DType.F32 else dtype, flipped, ld, stride)


def _epilogue(compute: dict[str, str]) -> Fields:
    name = compute.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    if not (match := _EPILOGUE.fullmatch(name)):
        raise ValueError(f"the epilogue {name[:40]} is unsupported. A bias, ReLU and GELU are supported")
    fields: Fields = {"bias": name.endswith("BIAS"), "activation": match[1] and match[1].lower()}
    modes = {compute.get(f"{operand}scalemode", "SCALAR_32F") for operand in "ab"}
    if all("OUTER_VEC" in mode for mode in modes):
        fields["scale"] = "row_column"
    elif not all("SCALAR" in mode for mode in modes):
        raise ValueError(f"the scale mode {' with '.join(sorted(modes))[:80]} is unsupported")
    elif "ascalepointer" in compute or "bscalepointer" in compute:
        fields["scale"] = "tensor"
    if compute.get("computetype", "").startswith("COMPUTE_16F"):
        fields["accumulate"] = "f16"
    elif any(key.startswith("fastaccu") and value != "0" for key, value in compute.items()):
        fields["accumulate"] = "fast"
    return fields

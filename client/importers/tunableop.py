"""PyTorch TunableOp's CSV files, of results or of untuned calls."""

import re

from tiletune.client.importers.collector import Collector, Fields, numbered_lines
from tiletune.client.importers.operands import Operand, column_major, element_type

NAME = "TunableOp"
MARK = re.compile(r"TunableOp_|TUNABLEOP_\w+_[NT]{2}\b|tunableop_\w+_[nt]{2}\b")
_OPERATION = re.compile(r"(gemm|gemmandbias|gemmstridedbatched|scaledgemm)tunableop_(.+)_[nt]{2}")
_SIGNATURE = re.compile(
    r"(?P<a>[nt])(?P<b>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias>\w+))?"
)
_TYPE = re.compile(r"(?:float[48]_)?[^_]+")


def read(text: str, found: Collector) -> str:
    for number, line in numbered_lines(text):
        cells = re.findall(r'[^\s,;|"]+', line.lower())
        if cells and cells[0] != "validator":
            found.add(number, _call, tuple(cells[:2]))
    return "TunableOp CSV"


def _call(cells: tuple[str, ...]) -> Fields:
    operation, signature = _OPERATION.fullmatch(cells[0]), _SIGNATURE.fullmatch(cells[-1])
    if not operation:
        raise ValueError(f"{cells[0][:60]!r} is not one of TunableOp's matmuls")
    kind, types = operation[1], [element_type(name) for name in _TYPE.findall(operation[2])]
    scaled = kind == "scaledgemm"
    if not signature or len(types) != (3 if scaled else 1) or bool(signature["batch"]) != ("batched" in kind):
        raise ValueError(f"{cells[-1][:60]!r} is not a signature of {cells[0][:60]}")
    # PyTorch's own reader gives the first type to the row-major A, which is BLAS's B.
    b_type, a_type, out_type = types if scaled else types * 3
    m, n, k, batch = (int(signature[name] or 1) for name in ("m", "n", "k", "batch"))
    lda, ldb, ldc = (int(signature[name]) if signature[name] else None for name in ("lda", "ldb", "ldc"))
    a, b = Operand(a_type, signature["a"] == "t", lda), Operand(b_type, signature["b"] == "t", ldb)
    bias = kind == "gemmandbias" or signature["bias"] not in (None, "none")
    scale = ("row_column" if signature["rowwise"] == "1" else "tensor") if scaled else None
    return column_major(m, n, k, a, b, Operand(out_type, False, ldc), batch, bias=bias, scale=scale)

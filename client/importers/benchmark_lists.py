"""Other projects' CSV lists: the CUTLASS profiler's results, AITER's shapes and DeepBench's."""

import re

from tiletune.client.importers.collector import Collector, Fields, required
from tiletune.client.importers.operands import Operand, column_major, element_type, flag, number, row_major, whole
from tiletune.client.importers.tables import Cells, Table
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal

_AITER_FILE = re.compile(r"aiter|tuned_(batched_)?gemm", re.IGNORECASE)
_CUTLASS_TYPES = {"fe4m3": "e4m3", "fe5m2": "e5m2"}
_BLOCK_SCALES = "block scales are unsupported; a scale is per tensor, or per row and column"


def format_of(table: Table, file_name: str) -> str:
    columns = set(table.columns) - {""}
    if {"a", "b", "c"} <= columns:
        return "cutlass"
    if {"at", "bt"} <= columns:
        return "deepbench"
    named = _AITER_FILE.search(file_name) and columns <= {"b", "m", "n", "k", "bias", "dtype", "outdtype"}
    hinted = named or columns & {"qdtypew", "scaleab", "bpreshuffle", "cunum"}
    if "transb" not in columns and (hinted or columns == {"b", "m", "n", "k"}):
        return "aiter"
    return "list"


def read_cutlass(table: Table, found: Collector) -> str:
    for line, cells in table.rows(found):
        # A row is one kernel that was tried, not a call, so a problem counts once however many rows it has.
        found.add(line, lambda cells: _cutlass(table.named(cells)), cells, calls=0)
    return "CUTLASS profiler CSV"


def _cutlass(row: dict[str, str]) -> Fields:
    if (kind := row.get("operationkind", "gemm").lower()) != "gemm":
        raise ValueError(f"{kind[:40]} is not a plain matmul")
    m, n, k = (whole(name, required(row, name)) for name in "mnk")
    a, b, out = (_cutlass_operand(required(row, name)) for name in ("a", "b", "d" if "d" in row else "c"))
    epilogue = {
        "alpha": number("alpha", row.get("alpha", 1)) != 1,
        "beta": number("beta", row.get("beta", 0)) != 0,
        "accumulate": row.get("accum", "f32").lower(),
    }
    if "fastaccum" in row.get("operation", "").lower() and epilogue["accumulate"] == "f32":
        epilogue["accumulate"] = "fast"
    batch = whole("batch_count", row.get("batchcount", 1))
    if not out.transposed:
        return row_major(m, n, k, a, b, out, batch, **epilogue)
    a, b, out = (operand._replace(transposed=not operand.transposed) for operand in (a, b, out))
    return column_major(m, n, k, a, b, out, batch, **epilogue)


def _cutlass_operand(cell: str) -> Operand:
    dtype, _, layout = cell.lower().partition(":")
    if layout not in ("row", "column"):
        raise ValueError(f"the layout of {cell[:40]!r} is unsupported: it must be row or column, not interleaved")
    return Operand(element_type(dtype, _CUTLASS_TYPES), transposed=layout == "column")


def read_deepbench(table: Table, found: Collector) -> str:
    """The columns go straight to cuBLAS, so m and n, and the two flags, change places."""

    def read(cells: Cells) -> Fields:
        row = table.named(cells)
        m, n, k = (whole(name, required(row, name)) for name in "mnk")
        a_t = flag("a_t", required(row, "transa" if "transa" in table.columns else "at"))
        b_t = flag("b_t", required(row, "transb" if "transb" in table.columns else "bt"))
        others = {name: row[name] for name in ("dtype", "batch", "count") if name in row}
        return {"m": n, "n": m, "k": k, "trans_a": b_t, "trans_b": a_t} | others

    for line, cells in table.rows(found):
        found.add(line, read, cells)
    return "DeepBench list"


def read_aiter(table: Table, file_name: str, found: Collector) -> str:
    """Always x[M,K] @ w[N,K].T. What the columns leave out, AITER says in the file's name."""
    words = re.split(r"[\W_]+", file_name.lower())
    if "blockscale" in words:
        raise Refusal("file", f"{file_name} lists block-scaled matmuls: {_BLOCK_SCALES}")
    quantized = "a8w8" in words or "qdtypew" in table.columns
    named_type = next((word for word in words if word in ("bf16", "fp16")), None)

    def read(cells: Cells) -> Fields:
        row = table.named(cells)
        if "bpreshuffle" in words or flag("bpreshuffle", row.get("bpreshuffle", False)):
            raise ValueError("preshuffled weights are unsupported: that layout is private to AITER")
        fields: Fields = {name: row[name] for name in "mnk" if name in row} | {"trans_a": False, "trans_b": True}
        renamed = {"b": "batch", "bias": "bias", "dtype": "dtype", "qdtypew": "dtype", "outdtype": "out_dtype"}
        if quantized:
            fields |= {"scale": "row_column", "out_dtype": DType.BF16}
        elif flag("scaleAB", row.get("scaleab", False)):
            fields["scale"] = "tensor"
        fields |= {field: row[column] for column, field in renamed.items() if column in row}
        if "dtype" not in fields and named_type and not quantized and not found.options.dtype:
            fields["dtype"] = named_type
            found.note(f"the type, {named_type}, is taken from the file's name; --dtype gives another")
        return fields

    for line, cells in table.rows(found):
        found.add(line, read, cells)
    return "AITER list"

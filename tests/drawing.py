"""Seeded problems for property tests. DRAWS=2000 runs them at length."""

import os

from tiletune.kernels.problem import Problem

DRAWS = int(os.environ.get("DRAWS", 60))
# 1, primes, and one either side of a tile.
SIZES = 1, 2, 3, 7, 15, 16, 17, 31, 33, 63, 65, 127, 129, 257, 509


def drawn_problem(rng, record, sizes=SIZES):
    dtype = record.dtype
    step = rng.choice([1, 1, 2, 128 // dtype.bits]) * (2 if dtype == "s4" else 1)
    fields = {name: step * rng.choice([size for size in sizes if size * step < 5000]) for name in "mnk"}
    fields |= {name: rng.random() < 0.5 for name in ("trans_a", "trans_b", "shared_b")}
    fields |= {"batch": rng.choice([1, 1, 3]), "out_dtype": rng.choice([None, None, "f32", "f16", "bf16"])}
    fields["accumulate"] = "f16" if record.acc_dtype == "f16" else rng.choice([None, "fast"]) if dtype.is_fp8 else None
    if dtype.is_fp8:
        fields["b_dtype"] = rng.choice(["e4m3", "e5m2"]) + dtype[4:]
    if rng.random() < 0.6:
        whole = dtype.is_integer and not fields["out_dtype"]
        fields |= {name: rng.random() < 0.5 for name in ("bias", "alpha", "beta")}
        fields["activation"] = rng.choice([None, "relu"] if whole else [None, "relu", "gelu", "silu", "gated_silu"])
        fields["scale"] = rng.choice([None, "tensor", "row_column"]) if dtype.bits <= 8 and not whole else None
        fields["beta"] &= fields["activation"] != "gated_silu"
    return Problem(dtype=dtype, **fields)


def drawn_padding(rng, problem):
    """Elements after each row. Any multiple of 16 bytes keeps every alignment."""
    return rng.choice([0, 128 // problem.dtype.bits * 2])

"""Times the importers, from Python and through the command line, and prints a Markdown table."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tiletune

RUNS = 3
CONFIG = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}
# A header, and the line of one call.
FORMATS = {
    "CSV list": ("m,n,k,dtype,trans_b\n", "{m},{n},{k},bf16,true"),
    "JSON list": ("", '{{"m": {m}, "n": {n}, "k": {k}, "dtype": "bf16", "trans_b": true}}'),
    "YAML list": ("", "- {{m: {m}, n: {n}, k: {k}, dtype: bf16, trans_b: true}}"),
    "TunableOp": ("", "GemmTunableOp_BFloat16_TN,tn_{n}_{m}_{k}_ld_{k}_{k}_{n}"),
    "hipblaslt-bench": (
        "",
        "hipblaslt-bench --api_method c -m {n} -n {m} -k {k} --lda {k} --ldb {k} --ldc {n} --ldd {n} --alpha 1.000000 "
        "--beta 0.000000 --transA T --transB N --batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r "
        "--d_type bf16_r --scale_type f32_r --bias_type f32_r --compute_type f32_r",
    ),
    "cuBLASLt": (
        "",
        "[2026-01-01 00:00:00][cublasLt][1][Trace][cublasLtMatmul] A=0X{address:X} "
        "Adesc=[type=R_16BF rows={k} cols={n} ld={k}] B=0X{address:X} Bdesc=[type=R_16BF rows={k} cols={m} ld={k}] "
        "C=0X{address:X} Cdesc=[type=R_16BF rows={n} cols={m} ld={n}] D=0X{address:X} "
        "Ddesc=[type=R_16BF rows={n} cols={m} ld={n}] computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T "
        "epilogue=EPILOGUE_BIAS biasPointer=0x{address:x}] workSpace=0X0 beta=0 outOfPlace=0 stream=0X0",
    ),
}
WEIGHTS = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)


def files():
    """A list names a problem about once; a log repeats a few weights and values of M."""
    yield "config.json", json.dumps(CONFIG, indent=2)
    choose = random.Random(0)
    for name, (header, line) in FORMATS.items():
        is_log = name in ("hipblaslt-bench", "cuBLASLt")
        for count in 20, 100_000 if is_log else 10_000:
            lines = []
            for _ in range(count):
                n, k = choose.choice(WEIGHTS)
                m = choose.randint(1, 512 if is_log else 1 << 16)
                lines.append(line.format(m=m, n=n, k=k, address=choose.getrandbits(40) + 1))
            yield name, "[" + ",\n".join(lines) + "]" if name == "JSON list" else header + "\n".join(lines)


def median_ms(function, *arguments, **options):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main():
    options = tiletune.ImportOptions(m="1..8192")
    print("| format | lines | MB | problems | `import_path`, ms | `tiletune import --json`, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload")
        command = [sys.executable, "-P", "-m", "tiletune", "import", path, "--m", "1..8192", "--json"]
        for name, text in files():
            path.write_text(text)
            workload = tiletune.import_path(path, options)
            if workload.skipped:
                sys.exit(f"{name}: {workload.skipped[0]}")
            python_ms = median_ms(tiletune.import_path, path, options)
            command_ms = median_ms(subprocess.run, command, capture_output=True, check=True)
            sizes = f"{len(text.splitlines()):,} | {len(text) / 1e6:.3f} | {len(workload.entries):,}"
            print(f"| {name} | {sizes} | {python_ms:,.1f} | {command_ms:,.0f} |", flush=True)


if __name__ == "__main__":
    main()

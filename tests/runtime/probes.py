"""One instruction at a time, on known registers and shared memory.

A probe copies its input to shared memory and to 32 registers a thread, runs its body, and writes both back. TMA reads
the input as a tensor, and writes one that follows the registers in the output.
"""

import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from tiletune.kernels import source as code
from tiletune.kernels.dtypes import DType
from tiletune.kernels.families import planning
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.plan import Call, LaunchPlan, Matrix, Program, TensorMap, Workspace
from tiletune.runtime.datasets import numpy_dtype, stored_bytes

SHARED_BYTES, THREADS, REGISTERS = 16384, 128, 32
STATE_BYTES = SHARED_BYTES + THREADS * REGISTERS * 4
TENSOR_ROWS, TENSOR_COLUMNS, TENSOR_PITCH, BOX_ROWS = 20, 72, 160, 8
WIDTH = 32  # of a wgmma

SOURCE = """
KERNEL(matmul, 128)(u64 in, u64 out, u64 p, u64 q, int column, int row MAP) {
  const u32 shared = shared_base(), thread = thread_index(), spread = shared + (thread % 32 * 37 + 11) % 128 * 16;
  u32 r[32];
  for (int at = thread * 16; at < 16384; at += 128 * 16) write_shared(shared + at, read_global<u32x4>(in + at));
  for (int i = 0; i < 32; ++i) r[i] = read_global<u32>(in + 16384 + (thread * 32 + i) * 4);
  Register* d = (Register*)&r[8];
  FENCE
  sync_block();
  BODY
  sync_block();
  for (int at = thread * 16; at < 16384; at += 128 * 16) write_global(out + at, read_shared<u32x4>(shared + at));
  for (int i = 0; i < 32; ++i) write_global(out + 16384 + (thread * 32 + i) * 4, r[i]);
}
"""
WGMMA = """wgmma_fence(); wgmma(d, p + shared / 16, q + shared / 16, 1); wgmma_commit(); wgmma_wait<0>();
  for (int i = 0; i < 16; ++i) hold_register(d[i]);"""
TMA_LOAD = """const u32 barrier = shared + 16384;
  if (thread == 0) {
    mbarrier_init(barrier, 1); fence_mbarrier_init(); fence_async_proxy();
    mbarrier_arrive_expecting(barrier, q);
    tma_load(shared + p, map, column, row, 0, barrier, l2_policy(false)); mbarrier_wait(barrier, 0);
  }"""
TMA_STORE = "if (thread == 0) { tma_store(map, column, row, 0, shared + p); tma_store_commit(); tma_store_wait<0>(); }"


class Probe(NamedTuple):
    kind: str
    body: str
    intrinsic: str = "mma.m16n8k16.f16"
    count: int = 4
    transposed: tuple[bool, bool] = (False, False)
    swizzle: int = 0
    p: int = 0
    q: int = 0
    corner: tuple[int, int] = (0, 0)

    @property
    def hopper_only(self):
        return self.kind not in ("mma", "ldmatrix")


def descriptor(start, swizzle, transposed):
    line = swizzle or 16
    leading, stride = (2048 // (128 // line), 8 * line) if transposed and swizzle else (128, max(8 * line, 256))
    return start // 16 | leading // 16 << 16 | stride // 16 << 32 | {0: 0, 128: 1, 64: 2, 32: 3}[swizzle] << 62


def _probes():
    for count, transposed in itertools.product((1, 2, 4), (False, True)):
        body = f"ldmatrix<{count}, {int(transposed)}>(r, spread);"
        yield (
            f"ldmatrix x{count}{' trans' * transposed}",
            Probe("ldmatrix", body, count=count, transposed=(transposed,) * 2),
        )
    yield "stmatrix", Probe("stmatrix", "if (thread < 32) stmatrix_x4(spread, r);")
    for name, record in INTRINSICS.items():
        if name.startswith("mma."):
            yield name, Probe("mma", "mma(d, r, r + 4);", name)
        elif name.startswith("wgmma."):
            majors = [(False, False), (True, False), (False, True)][: 3 if record.dtype == DType.BF16 else 1]
            for transposed, swizzle in itertools.product(majors, (0, 32, 64, 128)):
                step = 32 if swizzle > 32 else 0  # a later step of K, inside the swizzle's atom
                p, q = (
                    descriptor(at + step * (not t), swizzle, t) for at, t in zip((0, 8192), transposed, strict=True)
                )
                yield (
                    f"{name} {transposed} {swizzle}",
                    Probe("wgmma", WGMMA, name, transposed=transposed, swizzle=swizzle, p=p, q=q),
                )
    for swizzle, corner in itertools.product((32, 64, 128), ((0, 0), (64, 15), (-8, -3))):
        shape = {"swizzle": swizzle, "p": 1024 + 256, "corner": corner}
        yield f"tma_load {swizzle} {corner}", Probe("tma_load", TMA_LOAD, q=swizzle * BOX_ROWS, **shape)
        if corner[0] >= 0:
            yield f"tma_store {swizzle} {corner}", Probe("tma_store", TMA_STORE, **shape)


PROBES = dict(_probes())


def small_values(seed, dtype, *shape):
    """Whole numbers from -3 to 3, which every sum holds exactly. The last axis counts bytes."""
    count = np.prod(shape) * 8 // dtype.bits
    values = np.frombuffer(hashlib.shake_128(seed.encode()).digest(count), np.uint8) % 7 - np.int16(3)
    return stored_bytes(values.astype(numpy_dtype(dtype))).reshape(shape)


def inputs(probe):
    if probe.kind not in ("mma", "wgmma"):
        return np.frombuffer(hashlib.shake_128(b"bytes").digest(STATE_BYTES), np.uint8)
    record = INTRINSICS[probe.intrinsic]
    registers = small_values("ab", record.dtype, THREADS, 32), small_values("d", record.acc_dtype, THREADS, 96)
    return np.concatenate([small_values("shared", record.dtype, SHARED_BYTES), np.hstack(registers).ravel()])


def program(probe):
    record, has_map = INTRINSICS[probe.intrinsic], probe.kind.startswith("tma")
    instruction = record.instruction.format(a=record.dtype, b=record.dtype, n=WIDTH)
    if probe.kind == "wgmma":
        wrapper = code.wgmma_wrapper(record, instruction, WIDTH, probe.transposed)
    else:
        layouts = (record.a, record.dtype), (record.b, record.dtype), (record.accumulator, record.acc_dtype)
        wrapper = code.mma_wrapper(record, instruction, *(t.size_bytes(x.elements) // 4 for x, t in layouts))
    kernel = SOURCE.replace("BODY", probe.body).replace("FENCE", "fence_async_proxy();" * probe.hopper_only)
    parts = [
        code.constants({"INTEGER": record.dtype.is_integer, "ACC_F16": record.acc_dtype == "f16", "ELEMENT_BITS": 16}),
        code.templates("instructions.cuh", *["instructions_sm90.cuh"] * probe.hopper_only, "basics.cuh"),
        wrapper,
        kernel.replace(" MAP", ", GRID_CONSTANT TensorMap map" * has_map),
    ]
    arguments = planning.addresses("a", "c", str(probe.p), str(probe.q)) + planning.integers(
        *(f"0 + {x}" if x >= 0 else f"0 - {-x}" for x in probe.corner)
    )
    if has_map:
        arguments.append(
            TensorMap(
                address="a" if probe.kind == "tma_load" else f"c + {STATE_BYTES}",
                sizes=(str(TENSOR_COLUMNS), str(TENSOR_ROWS), "1"),
                pitches=(str(TENSOR_PITCH), str(TENSOR_PITCH * TENSOR_ROWS)),
                element_bytes=2,
                box_columns=probe.swizzle // 2,
                box_rows=BOX_ROWS,
                swizzle_bytes=probe.swizzle,
            )
        )
    plan = LaunchPlan(threads=THREADS, shared_bytes=SHARED_BYTES + 16, blocks="1", arguments=arguments)
    return Program(plan=plan, source="\n".join(parts))


def run(device, kernel, probe):
    sizes = STATE_BYTES, STATE_BYTES + TENSOR_ROWS * TENSOR_PITCH
    given, result = (device.allocate(size) for size in sizes)
    device.write(given.address, inputs(probe))
    device.fill(result.address, result.size_bytes, 0xEE)
    a, c = (Matrix(each.address, 1, each.size_bytes, each.size_bytes) for each in (given, result))
    kernel.launch(Call(1, 1, 1, 1, a, Matrix(), c), Workspace())
    return device.read(result.address, result.size_bytes)


def digest(output):
    return hashlib.sha256(output).hexdigest()[:16]

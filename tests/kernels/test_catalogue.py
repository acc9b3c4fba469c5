"""Every record compiles to its instruction, says truly where that is native, and computes the product."""

import dataclasses
import itertools
import json
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import CACHE
from tests.programs import REFERENCE_TARGETS, compiled, load, target_of
from tests.tools import PREFIX, missing
from tiletune.kernels.compilers import compiler_for
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.layout import Layout, across, down
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import Pool
from tiletune.runtime.datasets import Operands
from tiletune.runtime.device import DeviceFault
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.verify import Verifier

AMD = json.loads((Path(__file__).parents[1] / "data" / "amd-layouts.json").read_text())
LAYOUTS = [{"trans_a": a, "trans_b": b} for a, b in itertools.product((False, True), repeat=2)]


def homes(pool):
    return [
        pytest.param(record, target, id=f"{record.name}-{target.architecture}")
        for record, target in itertools.product(INTRINSICS.values(), REFERENCE_TARGETS)
        if record.runs_on(target) and target.pool == pool
    ]


def problem_of(record, **fields):
    accumulate = "f16" if record.acc_dtype == "f16" else None
    return Problem(**{"m": 96, "n": 96, "k": 288, "trans_b": True} | fields, dtype=record.dtype, accumulate=accumulate)


def smallest(record, problem, target):
    return generate(problem, legal_schedules(problem, target, record.name)[0])


def amd_entry(record, target):
    builtin = record.instruction.format(**dict.fromkeys("ab", "fp8" if "e4m3" in record.dtype else "bf8")).partition(
        "("
    )[0]
    (entry,) = (
        e
        for e in AMD["instructions"]
        if (e["target"], e["builtin"]) == (target.architecture, f"__builtin_amdgcn_{builtin}")
    )
    return entry


@pytest.mark.parametrize(("record", "target"), homes(Pool.CUDA))
def test_a_record_says_truly_where_the_machine_code_is_native(tmp_path, record, target):
    (tmp_path / "cubin").write_bytes(
        compiled(smallest(record, problem_of(record), target).source, target.architecture).code
    )
    nvdisasm = next(file.locate() for file in metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    if target.capability < 75:  # CUDA 13's tools have dropped Volta
        nvdisasm = shutil.which("nvdisasm", path=PREFIX / "bin") or missing("CUDA 12's nvdisasm")
    listing = subprocess.check_output([nvdisasm, "--print-code", tmp_path / "cubin"], text=True)
    unit = "I" if record.dtype.is_integer else "Q" if record.dtype.is_fp8 else "H"
    variant = r"\.884" if record.k == 4 else r"\S*\.S4" if record.dtype == "s4" else ""
    assert bool(re.search(rf"\b{unit}G?MMA{variant}", listing)) == record.is_native(target.architecture)


@pytest.mark.parametrize("record", [r for r in INTRINSICS.values() if r.pool == Pool.CUDA], ids=lambda r: r.name)
def test_the_ptx_holds_the_instruction(record):
    target = min((target for target in REFERENCE_TARGETS if record.runs_on(target)), key=lambda t: t.capability)
    ptx = compiler_for(target.architecture).assembly(
        smallest(record, problem_of(record), target).source, target.architecture
    )
    assert record.instruction.format(a=record.dtype, b=record.dtype, n=16, layouts="row.col") in ptx
    assert ("cp.async" in ptx) == (target.capability >= 80)


@pytest.mark.parametrize(("record", "target"), homes(Pool.ROCM))
def test_an_amd_record_is_amds_instruction_and_lane_map(record, target):
    entry = amd_entry(record, target)
    assert entry["dtype"].replace("iu8", "s8").replace("i8", "s8").removesuffix("fn") == record.dtype
    for name, layout, stride in ("A", record.a, 1), ("B", record.b, 1), ("D", record.accumulator, record.acc_stride):
        ours = [
            [None if i % stride else list(layout.position(lane, i // stride)) for i in range(layout.elements * stride)]
            for lane in range(layout.lanes)
        ]
        assert ours == AMD["layouts"][entry[name]]
    source = smallest(record, problem_of(record), target).source
    assert entry["instruction"] in compiler_for(target.architecture).assembly(source, target.architecture)


@pytest.mark.parametrize("record", INTRINSICS.values(), ids=lambda record: record.name)
def test_a_record_computes_every_layout(device_for, record):
    device = device_for(record)
    for layout in LAYOUTS:
        problem = problem_of(record, **layout)
        program = smallest(record, problem, target_of(device))
        kernel = (
            device.load(program) if isinstance(device, Emulator) and any(layout.values()) else load(device, program)
        )
        verifier = Verifier(problem.resized(m=64, n=32, k=160), device)
        verifier.screen(kernel) if any(layout.values()) else verifier.verify(kernel)
        if record.dtype == "f16":  # ones would hide a wrong map; here every element of C is different
            a, b = np.eye(32, dtype=np.float16)[None], np.arange(1024, dtype=np.float16).reshape(1, 32, 32)
            operands = Operands({"a": a, "b": b.mT.copy() if problem.trans_b else b})
            assert Verifier(problem.resized(m=32, n=32, k=32), device).run(kernel, operands).tobytes() == b.tobytes()


@pytest.mark.parametrize(
    "wrong",
    [
        {"accumulator": Layout((*across(1, 16), (0, 0)), down(1, 16)), "acc_stride": 1},
        {"accumulator": INTRINSICS["wmma.rdna3.16x16x16.f16"].accumulator, "acc_stride": 1},
        {"accumulator": Layout(across(1, 16) + down(1, 4), down(4, 16))},
    ],
    ids=["sixteen rows to a lane", "eight results side by side", "for a wave of 64"],
)
def test_wrong_maps_of_rdna3s_f16_accumulator_are_rejected(monkeypatch, wrong):
    """IREE shipped the second, and replaced it with the first."""
    record, emulator = INTRINSICS["wmma.rdna3.16x16x16.f16.f16acc"], Emulator(CACHE, "gfx1100")
    problem = problem_of(record)
    schedule = legal_schedules(problem, target_of(emulator), record.name)[0]
    monkeypatch.setitem(INTRINSICS, record.name, dataclasses.replace(record, **wrong))
    program = generate(problem, schedule)
    # The instruction fills eight registers whatever a map says, so give it room.
    roomy = program.source.replace(
        "Register acc[STRIPS][FRAGMENTS * ACC_REGISTERS]", "Register acc[STRIPS][FRAGMENTS * 8]"
    )
    roomy = roomy.replace("i % FRAGMENTS * ACC_REGISTERS", "i % FRAGMENTS * 8")
    with pytest.raises((WrongResult, DeviceFault), match="elements are wrong"):
        Verifier(problem, emulator).screen(emulator.load(program.model_copy(update={"source": roomy})))


def test_fnuz_and_ocp_fp8_are_different_types():
    record = INTRINSICS["mfma.16x16x32.e4m3fnuz"]
    problem = problem_of(record)
    program, elsewhere = smallest(record, problem, target_of(Emulator(CACHE, "gfx942"))), Emulator(CACHE, "gfx950")
    with pytest.raises(WrongResult, match="elements are wrong"):
        Verifier(problem, elsewhere).screen(elsewhere.load(program))


def test_rdna3_needs_both_halves_of_a_wave_to_hold_the_operands(monkeypatch):
    record, emulator = INTRINSICS["wmma.rdna3.16x16x16.f16"], Emulator(CACHE, "gfx1100")
    halves_differ = Layout((*down(1, 16), (0, 8)), across(1, 16))
    monkeypatch.setitem(INTRINSICS, record.name, dataclasses.replace(record, a=halves_differ))
    with pytest.raises(DeviceFault, match="must hold the same element"):
        Verifier(problem_of(record), emulator).screen(
            emulator.load(smallest(record, problem_of(record), target_of(emulator)))
        )

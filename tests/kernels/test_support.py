"""An impossible request is refused, with the nearest thing that works."""

import pytest

from tiletune.client.wire import JobRequest
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.support import legal_schedules, usable_intrinsics
from tiletune.kernels.targets import find_target

SIZES = {"m": 72, "n": 40, "k": 56}


@pytest.mark.parametrize(
    ("problem", "options", "field", "advice"),
    [
        ({"dtype": "e4m3"}, {"target": "a100"}, "dtype", "The nearest is bf16"),
        ({"dtype": "f32"}, {}, "dtype", "The nearest is tf32, which reads only 10 bits"),
        ({"dtype": "tf32"}, {"target": "mi300x"}, "dtype", "The nearest is f32"),
        ({"dtype": "e4m3"}, {"target": "mi300x"}, "dtype", "The nearest is e4m3fnuz"),
        ({"dtype": "e5m2fnuz"}, {"target": "gfx950"}, "dtype", "The nearest is e5m2"),
        ({"dtype": "bf16"}, {"target": "t4"}, "dtype", "The nearest is f16"),
        ({"dtype": "s4", "k": 57}, {}, "k", "Use 58, or s8"),
        ({"dtype": "s4", "m": 71, "trans_a": True}, {}, "m", "Use 72"),
        ({"scale": "tensor"}, {}, "scale", "Use alpha"),
        ({"dtype": "s8", "scale": "tensor"}, {}, "out_dtype", "Set out_dtype to f16, bf16, f32"),
        ({"dtype": "s8", "activation": "gelu"}, {}, "out_dtype", "gelu is not an integer"),
        ({"out_dtype": "s32"}, {}, "out_dtype", "Use f16"),
        ({"b_dtype": "e4m3"}, {}, "b_dtype", "Use f16 for both"),
        ({"dtype": "e4m3", "b_dtype": "e5m2fnuz"}, {}, "b_dtype", "Use e4m3 for both"),
        ({"dtype": "bf16", "accumulate": "f16"}, {}, "accumulate", "Leave it out"),
        ({"accumulate": "fast"}, {}, "accumulate", "Use f16"),
        ({"activation": "gated_silu", "beta": True}, {}, "beta", "add C to the result"),
        ({"m": 10**6, "n": 10**5}, {}, "m", "Use a smaller"),
        ({}, {"intrinsic": "wgmma.m64nNk16.f16", "target": "a100"}, "intrinsic", "a100 is sm_80. It has: mma"),
        ({}, {"intrinsic": "mfma.16x16x16.f16"}, "intrinsic", "needs gfx90a or gfx942 or gfx950"),
        ({}, {"intrinsic": "mma.m16n8k16.bf16"}, "intrinsic", "Use one of: wgmma.m64nNk16.f16, mma.m16n8k16.f16"),
        ({}, {"intrinsic": "mma.m16n8k16.f16.f16acc"}, "intrinsic", "Set accumulate to f16"),
        ({}, {"schedule": "tile_m=96"}, "schedule.tile_m", "It can be: 16, 32, 64, 128"),
        ({}, {"schedule": {"intrinsic": "wgmma.m64nNk16.f16", "tile_k": 32}}, "schedule.tile_k", "It can be: 64"),
        ({}, {"target": "h100", "pool": "rocm"}, "pool", "The rocm pool has: mi300x"),
        ({}, {"pool": "vulkan"}, "pool", "tiletune worker --pool vulkan"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_the_field_and_what_would_work(problem, options, field, advice):
    request = JobRequest(problems=[SIZES | {"dtype": "f16"} | problem], **options)
    with pytest.raises(Refusal) as raised:
        request.check(find_target(request.target, request.pool))
    assert raised.value.field.removeprefix("problems.0.") == field
    assert advice in raised.value.reason


@pytest.mark.parametrize(
    ("target", "fields", "names"),
    [
        ("a100", {"dtype": "f16"}, "mma.m16n8k16.f16 mma.m16n8k8.f16 wmma.m16n16k16.f16"),
        ("v100", {"dtype": "f16"}, "mma.m8n8k4.f16 wmma.m16n16k16.f16"),
        ("v100", {"dtype": "f16", "accumulate": "f16"}, "mma.m8n8k4.f16.f16acc wmma.m16n16k16.f16.f16acc"),
        ("h100", {"dtype": "e4m3"}, "wgmma.m64nNk32.e4m3"),
        ("h100", {"dtype": "s4"}, "mma.m16n8k64.s4 wmma.m8n8k32.s4"),
        ("mi300x", {"dtype": "f16", "accumulate": "f16"}, "mfma.16x16x16.f16 mfma.32x32x8.f16"),
    ],
)
def test_the_search_chooses_among_native_intrinsics_where_there_are_any(target, fields, names):
    assert [
        record.name for record in usable_intrinsics(Problem(**SIZES, **fields), find_target(target))
    ] == names.split()


def test_a_whole_schedule_pins_one_row_and_some_factors_pin_several():
    problem, target = Problem(**SIZES, dtype="f16"), find_target("h100")
    schedule = legal_schedules(problem, target, "mma.m8n8k4.f16")[5]
    for factors, count in (schedule.model_dump_json(), 1), ("tile_m=32, stages=3 swap=false", None):
        request = JobRequest(problems=[problem], schedule=factors)
        request.check(target)
        table = legal_schedules(problem, target, None, request.schedule)
        assert table == [schedule] if count else {(s.tile_m, s.stages) for s in table} == {(32, 3)}


@pytest.mark.parametrize(("factors", "message"), [("tile=1", "unknown field 'tile'"), ("stages=many", "stages: ")])
def test_bad_factors_are_named(factors, message):
    with pytest.raises(ValueError, match=message):
        JobRequest(problems=[SIZES | {"dtype": "f16"}], schedule=factors)

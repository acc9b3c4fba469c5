"""Arguments that are moved to new addresses are those that the plan's formulas give there."""

import ctypes
import struct

import pytest

from tests.programs import pick
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import MATRICES, Call, Scalar, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.runtime.arguments import address_slots, bind, mover, values_of

SIZES = {"m": 100, "n": 264, "k": 2048}
PLANS = {
    "tensor maps": ({"dtype": "bf16", "trans_b": True, "bias": True}, "wgmma", {"store": "tma"}),
    "pre-pass": ({"dtype": "e4m3", "trans_a": True, "scale": "row_column", "batch": 2}, "wgmma", {"split_k": 2}),
    "pointers": ({"dtype": "f16", "alpha": True, "beta": True}, "mma", {"split_k": 4}),
}


def plan_of(name):
    fields, family, factors = PLANS[name]
    problem = Problem(**SIZES, **fields)
    return problem, generate(problem, pick(problem, family, **factors)).plan


def encode(to, spec, tensor):
    ctypes.memmove(to, struct.pack("6Q", tensor.address, *tensor.sizes, *tensor.pitches), 48)


def move_map(tensor_map, address):
    ctypes.c_uint64.from_address(tensor_map.value).value = address.value


def received(bound):
    """What a driver would copy."""
    return [list(map(ctypes.string_at, launch.pointers, launch.sizes)) for launch in bound]


@pytest.mark.parametrize("name", PLANS)
def test_moved_arguments_equal_fresh_ones(name):
    problem, plan = plan_of(name)

    def placed(seed):
        addresses = {name: (seed * 7 + index) % 11 + 1 << 36 for index, name in enumerate(MATRICES)}
        return Call.packed(problem, addresses)._replace(alpha=seed, beta=-seed), Workspace(seed << 44, seed << 45)

    bound = bind(plan, *placed(1), 132, encode)
    move = mover(bound, address_slots(plan), *placed(1), move_map)
    for seed in 1, 2, 2, 3, 1:
        move(values_of(*placed(seed)))
        assert received(bound) == received(bind(plan, *placed(seed), 132, encode))


@pytest.mark.parametrize(
    "change",
    [
        {"arguments": (Scalar(type="u64", value="a + b"),)},
        {"arguments": (Scalar(type="u64", value="a // 16"),)},
        {"arguments": (Scalar(type="i32", value="a"),)},
        {"blocks": "c + 1"},
    ],
    ids=str,
)
def test_a_plan_that_computes_with_an_address_cannot_be_moved(change):
    with pytest.raises(Refusal, match="an address"):
        address_slots(plan_of("pointers")[1].model_copy(update=change))

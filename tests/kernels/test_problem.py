import numpy as np
import pytest
from pydantic import ValidationError

from tiletune.kernels.dtypes import parse_dtype
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import KNOWN_TARGETS, find_target, model_name

SIZES = {"m": 8, "n": 16, "k": 32}


@pytest.mark.parametrize(
    ("spelling", "short"),
    [
        ("float16", "f16"),
        (" FP16 ", "f16"),
        ("half", "f16"),
        ("torch.bfloat16", "bf16"),
        ("BF16", "bf16"),
        ("int8", "s8"),
        ("float32", "f32"),
        ("torch.float8_e4m3fn", "e4m3"),
        (np.float16, "f16"),
        (np.dtype("int32"), "s32"),
    ],
)
def test_types_are_read_as_people_spell_them(spelling, short):
    assert parse_dtype(spelling) == short


@pytest.mark.parametrize(("dtype", "output"), [("f16", "f16"), ("f32", "f32"), ("e4m3", "bf16"), ("s8", "s32")])
def test_the_output_type_follows_the_input(dtype, output):
    assert Problem(**SIZES, dtype=dtype).out_dtype == output


@pytest.mark.parametrize("size", [0, -1, 1.5, "1.5", "ten", True, None, float("nan"), float("inf"), 2**24 + 1, 10**400])
def test_a_bad_size_is_refused_with_the_range(size):
    with pytest.raises(ValidationError, match="whole number from 1 to 16777216"):
        Problem(m=size, n=1, k=1, dtype="f16")


def test_equal_problems_share_a_key_and_others_do_not():
    plain = Problem(**SIZES, dtype="f16")
    assert plain.key == "dtype=f16,k=32,m=8,n=16,out_dtype=f16"
    assert (
        Problem(m="8", n=16.0, k=32, batch=1, dtype="HALF", out_dtype="fp16", accumulate="F32", b_dtype="half").key
        == plain.key
    )
    changes = {"m": 9, "batch": 2, "out_dtype": "f32", "trans_a": True, "trans_b": True, "bias": True}
    keys = {Problem(**SIZES | {"dtype": "f16", name: value}).key for name, value in changes.items()}
    assert len(keys | {plain.key}) == len(changes) + 1


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 PCIe", "h100-pcie"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("Tesla V100-SXM2-16GB", "v100"),
        ("AMD Instinct MI300X OAM", "mi300x"),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", "rx-7900-xtx"),
    ],
)
def test_a_device_name_finds_its_model(device, name):
    assert model_name(device) == name == find_target(device).name


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("H100", "h100"),
        ("sm_90", "h100"),
        ("sm_90a", "h100"),
        ("sm89", "l4"),
        ("rtx4090", "rtx-4090"),
        ("GFX942", "mi300x"),
    ],
)
def test_a_target_is_a_model_or_an_architecture(name, model):
    assert find_target(name).name == model


def test_a_gpu_means_its_native_pool_unless_vulkan_is_asked_for():
    vulkan = find_target("h100").model_copy(update={"pool": "vulkan", "architecture": "vulkan-h100"})
    targets = [vulkan, *KNOWN_TARGETS]
    assert [find_target(name, None, targets).pool for name in ("h100", None, "vulkan-h100")] == [
        "cuda",
        "cuda",
        "vulkan",
    ]
    assert find_target("h100", "vulkan", targets) == find_target(None, "vulkan", targets) == vulkan


@pytest.mark.parametrize("name", ["h1000", "", "nvidia"])
def test_an_unknown_target_lists_the_known(name):
    with pytest.raises(Refusal, match=r"target: unknown target.*h100.*sm_80"):
        find_target(name)

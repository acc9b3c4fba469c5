import contextlib

import pytest
import torch

import tiletune
from tests.client.importers.reading import listed


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_model_is_recorded_and_gives_the_same_output(mode, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Linear(24, 1, bias=False)).bfloat16()
    x = torch.randn(2, 3, 8).bfloat16()
    with mode(), tiletune.record() as problems:
        model(x)
        y = model(x)
    assert torch.equal(y, model(x))
    assert listed(problems.workload) == ["6x24x8 bf16>bf16 bias trans_b *2", "6x1x24 bf16>bf16 trans_b *2"]
    assert [problem.n for problem in problems] == [24, 1]
    problems.save(tmp_path / "problems.json")
    assert tiletune.import_path(tmp_path / "problems.json").entries == problems.entries


def test_a_backward_pass_under_autocast():
    x, w = torch.randn(4, 8, requires_grad=True), torch.randn(16, 8, requires_grad=True)
    with tiletune.record() as problems:
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.nn.functional.linear(x, w)
        y.backward(torch.ones_like(y))
    expected = ["16x8x4 bf16>bf16 trans_a", "4x16x8 bf16>bf16 trans_b", "4x8x16 bf16>bf16"]
    assert sorted(listed(problems.workload)) == expected


def test_operators_on_the_meta_device():
    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    a, b = empty(32, 16, dtype=torch.float8_e4m3fn), empty(48, 16, dtype=torch.float8_e4m3fn)
    with tiletune.record(tf32=True) as problems:
        torch.einsum("bmk,bnk->bmn", empty(3, 4, 8), empty(3, 5, 8))
        torch.bmm(empty(3, 4, 8), empty(8, 5).expand(3, 8, 5))
        torch.addmm(empty(4, 5), empty(4, 8), empty(8, 5), alpha=2)
        empty(4, 8) @ empty(8)
        torch._scaled_mm(a, b.T, scale_a=empty(32, 1), scale_b=empty(1, 48), out_dtype=torch.bfloat16)
    assert listed(problems.workload) == [
        "4x5x8 tf32>f32 batch=3 trans_b",
        "4x5x8 tf32>f32 batch=3 shared_b",
        "4x5x8 tf32>f32 alpha beta",
        "4x1x8 tf32>f32",
        "32x48x16 e4m3>bf16 scale=row_column trans_b",
    ]


def test_what_no_problem_describes_is_listed():
    x = torch.ones(4, 16)
    with tiletune.record() as problems:
        x[:, :8] @ torch.ones(8, 2)
        x.double() @ x.double().T
        x[:0] @ x.T
        torch.mm(x.to_sparse(), x.T)
    assert len(problems) == 0
    reasons = "16 elements apart", "float64", "nothing to compute", "sparse"
    for call, (skipped, reason) in enumerate(zip(problems.skipped, reasons, strict=True), 1):
        assert (skipped.line, reason in skipped.reason) == (call, True)

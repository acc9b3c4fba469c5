import pytest
from pydantic import ValidationError

from tests.programs import H100, pick
from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import evaluate
from tiletune.kernels.plan import Call, LaunchPlan
from tiletune.kernels.problem import Problem
from tiletune.kernels.reduction import ragged, reduced
from tiletune.kernels.space import generate
from tiletune.kernels.targets import find_target

SQUARE = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)
CLUSTERED = pick(SQUARE, "wgmma", tile_m=128, tile_n=256, cluster_m=2)


@pytest.mark.parametrize("formula", ["__import__('os')", "m.real", "9 ** 9 ** 9", "'a' * m", "open(m)", "[m]", "m +"])
def test_a_plan_holds_only_arithmetic(formula):
    with pytest.raises(ValidationError, match="not a formula"):
        LaunchPlan(threads=32, shared_bytes=0, blocks=formula, arguments=())


def test_a_plan_survives_json():
    plan = generate(SQUARE, CLUSTERED).plan
    assert LaunchPlan.model_validate_json(plan.model_dump_json()) == plan


@pytest.mark.parametrize(("m", "blocks"), [(4096, 132), (1, 32), (257, 64)])
def test_a_persistent_grid_is_whole_clusters_and_no_more_than_fit(m, blocks):
    plan = generate(SQUARE, CLUSTERED).plan
    assert evaluate(plan.blocks, plan.values(Call.packed(SQUARE.resized(m=m)), resident=66)) == blocks


def test_limits_are_checked_at_the_real_size():
    plan = generate(SQUARE, CLUSTERED).plan
    plan.check_limits(SQUARE, H100)
    with pytest.raises(Refusal, match="shared memory; l4 allows 101376"):
        plan.check_limits(SQUARE, find_target("l4"))
    with pytest.raises(Refusal, match="at most 2147483647 tiles"):
        plan.check_limits(SQUARE.resized(batch=1 << 24), H100)


def test_one_source_serves_every_size_and_band():
    other = SQUARE.resized(m=1000, n=512, k=72, batch=3)
    assert generate(other, CLUSTERED.model_copy(update={"band": 16})).source == generate(SQUARE, CLUSTERED).source


def test_a_reduced_problem_keeps_the_tails_and_wraps_the_pipeline():
    problem = SQUARE.resized(m=4099, n=5000, k=4104, batch=9)
    small = reduced(problem, CLUSTERED)
    assert small.flops < problem.flops / 100
    assert (small.m % 256, small.n % 256, small.k % 64) == (3, 136, 8)
    assert small.k > 2 * CLUSTERED.stages * CLUSTERED.tile_k
    assert ragged(problem.resized(k=8), CLUSTERED).k > 2 * CLUSTERED.stages * CLUSTERED.tile_k

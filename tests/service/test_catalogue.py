"""Lists, history and withdrawal, on both databases."""

import hashlib
import random

import pytest

from tests.service.records import H100, PROBLEM, SCHEDULES, ended, winner
from tests.service.storing import join, store, submit
from tiletune.client.catalogue_wire import WithdrawalRequest
from tiletune.client.wire import Kernel, Page
from tiletune.client.worker_wire import Rival
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import KNOWN_TARGETS, find_target
from tiletune.service import catalogue, jobs, leases, listing, withdrawing
from tiletune.service.paging import Paging

FIGURES = {
    "newest": lambda kernel: kernel.id,
    "time": lambda kernel: kernel.time_us,
    "tflops": lambda kernel: kernel.time_us and kernel.problem.flops / kernel.time_us / 1e6,
    "speedup": lambda kernel: kernel.vendor_time_us and kernel.vendor_time_us / kernel.time_us,
    **{size: lambda kernel, size=size: getattr(kernel.problem, size) for size in "mnk"},
}


def page(db, **query):
    texts, after = listing.best_texts(db, listing.KernelQuery(**query), KNOWN_TARGETS)
    return Page[Kernel](items=[Kernel.model_validate_json(text) for text in texts], next=after)


def paged(db, **query):
    found, after = [], None
    while True:
        latest = page(db, limit=4, after=after, **query)
        found += latest.items
        if (after := latest.next) is None:
            return found


@pytest.fixture
def kernels(db):
    rng = random.Random(0)
    for batch in range(1, 31):
        sizes = {size: rng.choice([64, 4096, 1 << 24]) for size in "mnk"}
        time_us = rng.choice([None, 10, 20, 40])
        store(
            db,
            Problem(**sizes, batch=batch, dtype=rng.choice(["f16", "bf16"])),
            find_target(rng.choice(["h100", "h200", "a100"])),
            time_us=time_us,
            vendor_time_us=time_us and rng.choice([None, 20, 30]),
            row=rng.choice([0, len(SCHEDULES) - 1]),
        )
    return page(db).items


def test_every_order_pages_through_ties_and_puts_missing_figures_last(db, kernels):
    assert len(kernels) == 30
    for sort, figure in FIGURES.items():
        for order, sign in ("asc", 1), ("desc", -1):
            expected = sorted(kernels, key=lambda k: (figure(k) is None, sign * (figure(k) or 0), sign * k.id))
            assert paged(db, sort=sort, order=order) == expected, (sort, order)
    assert (page(db, sort="time").items[0].time_us, page(db, sort="speedup").items[0].vendor_time_us) == (10, 30)
    with pytest.raises(Refusal, match="after"):
        page(db, after=999)


def test_every_filter(db, kernels):
    for query, holds in [
        ({"target": "H100"}, lambda k: k.target == "h100"),
        ({"target": "sm_90", "pool": "CUDA"}, lambda k: k.target != "a100"),
        ({"dtype": "bfloat16", "evidence": "measured"}, lambda k: k.problem.dtype == "bf16" and k.time_us),
        ({"m": 64, "n": 4096}, lambda k: (k.problem.m, k.problem.n) == (64, 4096)),
        ({"k": 64}, lambda k: k.problem.k == 64),
        ({"intrinsic": SCHEDULES[0].intrinsic.upper()}, lambda k: k.intrinsic == SCHEDULES[0].intrinsic),
    ]:
        expected = [kernel for kernel in kernels if holds(kernel)]
        assert 0 < len(expected) < len(kernels), query
        assert paged(db, **query) == expected
    assert page(db, pool="rocm").items == page(db, target="' OR 1=1 --").items == []


def withdraw(db, kernel_id, **options):
    withdrawing.withdraw(db, kernel_id, WithdrawalRequest(reason="wrong on driver 580", **options), "operator")


def test_a_withdrawn_best_gives_way_to_the_one_that_it_beat(db):
    emulated, old = store(db, binary=b"1"), store(db, time_us=100, binary=b"2")
    new = store(db, time_us=90, binary=b"3", rival=Rival(kernel_id=old, beaten=True))
    assert not store(db, time_us=1, binary=b"never raced")
    for kernel_id in new, new, old, emulated:
        withdraw(db, kernel_id)
    assert catalogue.best_of(db, PROBLEM, H100) is None
    assert listing.stored(db, new).withdrawal.reason == "wrong on driver 580"
    for kernel_id in new, old:
        withdrawing.reinstate(db, kernel_id)
    assert (listing.stored(db, new).is_best, listing.stored(db, new).withdrawal) == (True, None)
    assert not listing.stored(db, old).is_best
    history = listing.history(db, PROBLEM, [H100], Paging()).items
    assert [(change.cause, change.kernel and change.kernel.id) for change in reversed(history)] == [
        ("first", emulated),
        ("measured", old),
        ("raced", new),
        ("withdrawal", old),
        ("withdrawal", emulated),
        ("withdrawal", None),
        ("reinstatement", new),
    ]
    assert listing.history(db, PROBLEM, [find_target("a100")], Paging()).items == []


@pytest.mark.parametrize("whole_binary", [False, True])
def test_a_withdrawn_binary_is_reported_and_cannot_come_back(db, whole_binary):
    first, sibling = store(db), store(db, PROBLEM.resized(m=8))
    store(db, PROBLEM.resized(m=9), binary=b"sound")
    withdraw(db, first, whole_binary=whole_binary)
    hashes = [hashlib.sha256(content).hexdigest() for content in (b"binary", b"sound", b"source")]
    report = withdrawing.report(db, hashes)
    assert [kernel.kernel_id for kernel in report.withdrawn] == [first, sibling][: 1 + whole_binary]
    assert (report.withdrawn[0].problem, report.unknown) == (PROBLEM, hashes[2:])

    job_id = submit(db, PROBLEM, PROBLEM.resized(m=10))
    join(db, "worker")
    for task_id in 1, 2:
        leases.accept(db, task_id, ended(leases.grant(db, task_id, "worker", 60), winner()), 60)
    same, other = jobs.describe(db, job_id).tasks
    assert (same.state, other.state) == ("failed", "failed" if whole_binary else "succeeded")
    assert "wrong on driver 580" in same.message

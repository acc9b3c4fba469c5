"""Records for tests of the service. Their times and binaries are invented: nothing here is compiled or measured."""

import functools

from tiletune.client.wire import Finding, Point, Span, TableFinding, Trial
from tiletune.client.worker_wire import Covering, Digests, Ending, Report, Winner
from tiletune.kernels.binary import Build
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target

H100 = find_target("h100")
PROBLEM = Problem(m=512, n=512, k=512, dtype="f16")
SCHEDULES = legal_schedules(PROBLEM, H100)
BUILD = Build(architecture="sm_90a", compiler="test", min_driver=13000, registers=1, spill_bytes=0)


def trial(number, **fields):
    return Trial(number=number, schedule=SCHEDULES[number], **{"outcome": "passed", "estimate_us": 1} | fields)


@functools.cache
def plan(row):
    return generate(PROBLEM, SCHEDULES[row]).plan


def winner(time_us=None, estimate_us=1, rival=None, row=0, binary=b"binary", **fields):
    evidence = "measured" if time_us else "emulated"
    finding = Finding(
        schedule=SCHEDULES[row],
        evidence=evidence,
        time_us=time_us,
        estimate_us=estimate_us,
        plan=plan(row),
        build=BUILD,
        **fields,
    )
    return Winner(finding=finding, binary=binary, source="source", rival=rival)


def ended(epoch, winner):
    return Report(epoch=epoch, ending=Ending(winner=winner), digests=Digests.of(winner))


def covering(*ranges, timed=True, complete=True, multiples=(), name="binary"):
    """A kernel for each range, tuned at its last M and checked at its first. Each takes M microseconds."""
    multiples = dict(enumerate(multiples))
    spans = [Span(m=m, m_multiple_of=multiples.get(i, 1), kernel_id=i) for i, m in enumerate(ranges)]
    winners, points = [], []
    for index, span in enumerate(spans):
        first, last = span.m.smallest, span.m.largest
        found = winner(last if timed else None, row=index, binary=f"{name} {index}".encode())
        winners.append(found.model_copy(update={"m": last}))
        time_us = first if timed else None
        points.append(Point(m=first, kernel_id=index, tuned=False, estimate_us=1, time_us=time_us, excess=0))
    return Covering(winners=winners, table=TableFinding(spans=spans, points=points, complete=complete), depth=12)


def covered(epoch, covering):
    digests = [Digests.of(winner) for winner in covering.winners]
    return Report(epoch=epoch, ending=Ending(covering=covering), covering_digests=digests)

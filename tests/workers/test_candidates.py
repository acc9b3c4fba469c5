from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from tests.programs import H100
from tiletune.kernels.problem import Problem
from tiletune.kernels.support import legal_schedules
from tiletune.search.study import Search
from tiletune.workers.candidates import Candidates

PROBLEM = Problem(m=64, n=64, k=64, dtype="f16")


@pytest.mark.parametrize(("cached", "left", "started"), [(True, 48, 2), (False, 48, 13), (False, 5, 5), (False, 0, 0)])
def test_proposals_run_ahead_only_as_far_as_the_compilers_need(cached, left, started):
    asked, binary = [], Future()
    if cached:
        binary.set_result(None)
    programs = SimpleNamespace(start=lambda schedule: (asked.append(schedule), binary))
    proposal = Candidates(Search(PROBLEM, H100, legal_schedules(PROBLEM, H100)), programs, 12).take(left)
    assert len(asked) == started
    assert (proposal and proposal.schedule) == next(iter(asked), None)

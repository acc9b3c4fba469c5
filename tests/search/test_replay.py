"""The search on recorded timings of whole tables, which benchmarks/replay.py makes."""

import functools
from pathlib import Path

import numpy as np
import pytest

from benchmarks import sweeps
from tests.programs import H100
from tiletune.kernels.problem import Problem
from tiletune.kernels.support import legal_schedules
from tiletune.search.model import RATES, Model

RECORDINGS = sorted((Path(__file__).parents[1] / "data" / "sweeps").iterdir())


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_the_search_meets_its_aims_and_beats_both_baselines(path):
    target, recorded = sweeps.read(path)

    def mean_shares(*runs):
        replay = functools.partial(sweeps.shares, target=target, ahead=1)
        return np.mean([replay(p, times_us=times, **run) for p, times in recorded.items() for run in runs], axis=0)

    ours = mean_shares({})
    assert (ours >= list(sweeps.AIMS.values())).all()
    for sampler in "tpe", "random":
        assert (ours > mean_shares(*({"sampler": sampler, "seed": seed} for seed in range(3)))).all()


def test_rates_fitted_to_some_problems_predict_another(tmp_path):
    """On an invented device, whose true rates are known."""
    true_rates = RATES._replace(clock_share=0.7, dram_share=0.92, latency_cycles=1500, workspace_cycles=3000)
    sizes = (2048, 2048, 2048), (16, 4096, 4096), (64, 256, 7168), (300, 3072, 1024)
    invented = {}
    for problem in (Problem(m=m, n=n, k=k, dtype="bf16", trans_b=True) for m, n, k in sizes):
        table = legal_schedules(problem, H100)[::7]
        invented[problem] = dict(zip(table, Model(problem, H100, table).estimates_us(rates=true_rates), strict=True))
    invented[problem][table[0]] = None
    sweeps.write(tmp_path / "sweeps.csv.gz", H100, invented)
    target, recorded = sweeps.read(tmp_path / "sweeps.csv.gz")
    assert recorded[problem][table[0]] is None

    model = Model(problem, H100, table)
    unfitted, fitted = (
        np.median(abs(np.log(model.estimates_us(rates=rates) / model.estimates_us(rates=true_rates))))
        for rates in (RATES, sweeps.held_out(target, recorded, problem))
    )
    assert fitted < 0.01 < 0.1 < unfitted

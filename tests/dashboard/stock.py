"""What the tests' service holds at the start. Its times are invented, and its GPU workers are only rows."""

from dataclasses import dataclass

from tests.service.records import H100, PROBLEM, SCHEDULES, covered, covering, ended, trial, winner
from tests.service.storing import store
from tiletune.client.catalogue_wire import WithdrawalRequest
from tiletune.client.wire import JobRequest, Trial
from tiletune.client.worker_wire import Presence, Report, Rival
from tiletune.kernels.targets import find_target
from tiletune.service import fleet, jobs, leases, withdrawing

MARKUP = '<img src=x id="planted">'
ESTIMATE_US = 987.125  # no page may show it
H200, A100, L4 = map(find_target, ("h200", "a100", "l4"))
LADDER = range(1, 61)  # values of M on the A100: more than a page
FOREVER_S = 1e6


@dataclass
class Stock:
    win: int
    loss: int
    emulated: int
    withdrawn: int
    job: str
    range_job: str


def fill(db, broker=""):
    """With the service's own `broker`, no emulator takes the jobs of the H200."""
    for m in LADDER:
        store(db, PROBLEM.resized(m=m), A100, time_us=10 + m, vendor_time_us=30.5)
    withdrawn = store(db, PROBLEM, L4, time_us=50, binary=b"old")
    loss = store(db, PROBLEM, L4, time_us=40, vendor_time_us=20, rival=Rival(kernel_id=withdrawn, beaten=True))
    withdrawing.withdraw(db, withdrawn, WithdrawalRequest(reason=MARKUP), "admin")
    win = store(db, PROBLEM.resized(m=1024), L4, time_us=10, vendor_time_us=15)
    emulated = store(db, PROBLEM.resized(m=2048), L4, estimate_us=ESTIMATE_US)
    store(db, PROBLEM, H100.model_copy(update={"name": "1e5"}), time_us=10)
    fleet.register(db, "odd", Presence(host=MARKUP, pool="cuda", device=None, compiler="", broker=""), "0.1.0", -1)
    gpu = Presence(host="here", pool="cuda", device=H200, compiler="test", broker=broker)
    fleet.register(db, "h200", gpu, "0.1.0", FOREVER_S)

    job, task, epoch = start(db)
    # Only tile_m decides these times.
    rows = SCHEDULES[:: len(SCHEDULES) // 40][:40]
    trials = [
        Trial(number=n, schedule=s, outcome="passed", estimate_us=1, time_us=s.tile_m) for n, s in enumerate(rows)
    ]
    trials += [trial(40, outcome="wrong", reason=MARKUP), trial(41, outcome="hung", reason="no end")]
    leases.accept(db, task, Report(epoch=epoch, trials=trials), FOREVER_S)
    leases.accept(db, task, ended(epoch, winner(time_us=16, vendor_time_us=24)), FOREVER_S)

    range_job, task, epoch = start(db, dict(PROBLEM) | {"m": "1..256", "n": 1024})
    trials = [trial(0, m=16, time_us=18), trial(1, m=16, time_us=16), trial(2, m=256, time_us=256)]
    leases.accept(db, task, Report(epoch=epoch, trials=trials), FOREVER_S)
    leases.accept(db, task, covered(epoch, covering("1..16", "17..256")), FOREVER_S)
    return Stock(win, loss, emulated, withdrawn, job, range_job)


def start(db, problem=PROBLEM, **options):
    """A job that the H200 has begun: its id, its task's, and the lease's epoch."""
    job = jobs.create(db, JobRequest(problems=[problem], **options), H200)
    task = jobs.find(db, job).first_task_id
    return job, task, leases.grant(db, task, "h200", FOREVER_S)

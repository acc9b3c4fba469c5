"""Putting records straight into a database."""

from tests.service.records import H100, PROBLEM, winner
from tiletune.client.wire import JobRequest
from tiletune.client.worker_wire import Presence
from tiletune.service import catalogue, fleet, jobs


def join(db, name, device=None, lease_s=60, pool="cuda", **fields):
    presence = Presence(host="here", pool=pool, device=device, compiler="test", broker="", **fields)
    fleet.register(db, name, presence, "0.1.0", lease_s)


def submit(db, *problems, **options):
    return jobs.create(db, JobRequest(problems=problems or [PROBLEM], **options), H100)


def store(db, problem=PROBLEM, target=H100, **fields):
    """The kernel's id, if it became the best."""
    own, best = catalogue.store(db, problem, target, winner(**fields))
    assert catalogue.best_of(db, problem, target) == best
    return own.id if own == best else None

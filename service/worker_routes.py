"""The routes that workers use. Clients run what arrives here, so they always need the token."""

from typing import Annotated

from fastapi import APIRouter, Path

from tiletune.client.errors import Conflict
from tiletune.client.queues import broker_identity
from tiletune.client.wire import Name
from tiletune.client.worker_wire import Claim, Lease, Presence, Receipt, Report, Welcome
from tiletune.service import fleet, leases
from tiletune.service.context import Context

router = APIRouter(prefix="/v1", tags=["workers"])
TaskId = Annotated[int, Path(ge=1, lt=1 << 63)]


@router.put("/workers/{worker_id}")
def register_worker(worker_id: Name, presence: Presence, service: Context) -> Welcome:
    """Repeated as a heartbeat."""
    if presence.broker != (broker := broker_identity(service.settings.broker)):
        raise Conflict(
            f"the service wakes workers through {broker}, but this worker listens to {presence.broker}. "
            "On one machine, give both the same TILETUNE_HOME; across machines, give both --broker redis://..."
        )
    with service.database.writing() as connection:
        is_new = fleet.register(connection, worker_id, presence, service.settings.lease_s)
    if is_new:
        service.dispatcher.nudge()
    return Welcome(lease_s=service.settings.lease_s)


@router.delete("/workers/{worker_id}", status_code=204)
def remove_worker(worker_id: Name, service: Context) -> None:
    """Its task goes back in the queue."""
    with service.database.writing() as connection:
        fleet.remove(connection, worker_id)
        leases.release(connection, worker_id)
    service.dispatcher.nudge()


@router.post("/tasks/{task_id}/lease")
def lease_task(task_id: TaskId, claim: Claim, service: Context) -> Lease:
    with service.database.writing() as connection:
        return leases.grant(connection, task_id, claim.worker_id, service.settings.lease_s)


@router.post("/tasks/{task_id}/reports")
def report_on_task(task_id: TaskId, report: Report, service: Context) -> Receipt:
    with service.database.writing() as connection:
        receipt = leases.accept(connection, task_id, report, service.settings.lease_s)
    if report.ending:
        service.dispatcher.nudge()
    return receipt

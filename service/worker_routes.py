"""The routes that workers use. Clients run what arrives here, so they always need a worker's token."""

from importlib import metadata
from typing import Annotated

from fastapi import APIRouter, Depends, Header

from tiletune.client.errors import Conflict
from tiletune.client.wire import Name, Role
from tiletune.client.worker_wire import VERSION_HEADER, Claim, Lease, Presence, Receipt, Report, Welcome
from tiletune.kernels.errors import Refusal
from tiletune.service import fleet, leases
from tiletune.service.access import needs
from tiletune.service.context import Context, RowId

VERSION = metadata.version("tiletune")


async def _version(version: Annotated[Name, Header(alias=VERSION_HEADER)] = "of an unknown version") -> str:
    """Checked before the body, which another release may shape differently. Patch releases work together."""
    if version.split(".")[:2] != VERSION.split(".")[:2]:
        raise Conflict(
            f"this worker is tiletune {version}, but the service is {VERSION}. Install {VERSION} on the worker"
        )
    return version


router = APIRouter(prefix="/v1", tags=["workers"], dependencies=[needs(Role.WORKER), Depends(_version)])


@router.put("/workers/{worker_id}")
def register_worker(
    worker_id: Name, presence: Presence, service: Context, version: Annotated[str, Depends(_version)]
) -> Welcome:
    """Repeated as a heartbeat."""
    if presence.broker != service.dispatcher.broker:
        raise Conflict(
            f"the service wakes workers through {service.dispatcher.broker}, but this worker listens to "
            f"{presence.broker}. On one machine, give both the same TILETUNE_HOME; across machines, give both "
            "--broker redis://..."
        )
    if presence.device and presence.device.pool != presence.pool:
        raise Refusal("device.pool", f"is {presence.device.pool}, but the worker's pool is {presence.pool}")
    with service.database.renewing() as connection:
        changed = fleet.register(connection, worker_id, presence, version, service.settings.lease_s)
    if changed:
        service.viewer.changed()
        service.dispatcher.nudge()
    return Welcome(lease_s=service.settings.lease_s)


@router.delete("/workers/{worker_id}", status_code=204)
def remove_worker(worker_id: Name, service: Context) -> None:
    """Its task goes back in the queue."""
    with service.database.writing() as connection:
        fleet.remove(connection, worker_id)
        leases.release(connection, worker_id)
    service.viewer.changed()
    service.dispatcher.nudge()


@router.post("/tasks/{task_id}/lease")
def lease_task(task_id: RowId, claim: Claim, service: Context) -> Lease:
    lease_s = service.settings.lease_s
    with service.database.writing() as connection:
        epoch = leases.grant(connection, task_id, claim.worker_id, lease_s, service.dispatcher.broker)
    with service.database.reading() as connection:
        return leases.terms(connection, task_id, epoch, lease_s)


@router.post("/tasks/{task_id}/reports")
def report_on_task(task_id: RowId, report: Report, service: Context) -> Receipt:
    with service.database.writing() if report.ending else service.database.renewing() as connection:
        receipt = leases.accept(connection, task_id, report, service.settings.lease_s)
    if report.ending:
        service.viewer.changed()
        service.dispatcher.nudge()
    return receipt

"""What the routes share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from tiletune.client.settings import Settings
from tiletune.kernels.targets import Target
from tiletune.service.database import Database
from tiletune.service.dispatcher import Dispatcher


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    dispatcher: Dispatcher
    token: str
    local_targets: Sequence[Target]  # of this machine's GPUs, whose workers may still be starting


# It is async so that it costs no trip to the thread pool.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Context = Annotated[Service, Depends(_service)]

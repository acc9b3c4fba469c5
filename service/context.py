"""What the routes share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request

from tiletune.client.settings import Settings
from tiletune.kernels.targets import Target
from tiletune.service.database import Database
from tiletune.service.dispatcher import Dispatcher
from tiletune.service.view import Viewer


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    dispatcher: Dispatcher
    viewer: Viewer


# It is async so that it costs no trip to the thread pool.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Context = Annotated[Service, Depends(_service)]


async def _targets(service: Context) -> Sequence[Target]:
    return (await service.viewer.current()).targets


Targets = Annotated[Sequence[Target], Depends(_targets)]
RowId = Annotated[int, Path(ge=1, lt=1 << 63)]

"""The catalogue of intrinsics, and the lanes of each."""

from fastapi import Request
from fastapi.responses import HTMLResponse

from tiletune.client.errors import NotFound
from tiletune.client.wire import Name, SpelledPool
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import intrinsic, intrinsics_of
from tiletune.kernels.targets import find_target
from tiletune.service.context import Targets
from tiletune.service.dashboard.drawings import fragments
from tiletune.service.dashboard.pages import page_router, render

router = page_router()


@router.get("/intrinsics")
def by_target(
    request: Request, targets: Targets, target: Name | None = None, pool: SpelledPool | None = None
) -> HTMLResponse:
    chosen = find_target(target or None, pool, targets)
    records = sorted(intrinsics_of(chosen), key=lambda record: not record.is_native(chosen.architecture))
    models = dict.fromkeys((each.pool, each.name) for each in targets)
    return render(request, "intrinsics.html", target=chosen, models=list(models), records=records, fragments=fragments)


@router.get("/intrinsics/{name}")
def one_intrinsic(name: Name, request: Request, targets: Targets) -> HTMLResponse:
    try:
        record = intrinsic(name)
    except Refusal as refusal:
        raise NotFound(refusal.reason) from None
    models = dict.fromkeys(target.name for target in targets if record.runs_on(target))
    return render(request, "intrinsic.html", record=record, fragments=fragments(record), models=list(models))

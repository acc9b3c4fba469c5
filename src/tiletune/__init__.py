"""tiletune searches, verifies, times and serves tensor-core matmul kernels."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiletune.client.api import Client
    from tiletune.client.bundle import load
    from tiletune.client.calling import Kernels
    from tiletune.client.errors import NotFound
    from tiletune.client.importers import ImportOptions, import_bytes, import_path
    from tiletune.client.recorder import record
    from tiletune.client.workload import Entry, MRange, Workload
    from tiletune.kernels.errors import Refusal, TiletuneError
    from tiletune.kernels.problem import Problem

__all__ = [
    "Client",
    "Entry",
    "ImportOptions",
    "Kernels",
    "MRange",
    "NotFound",
    "Problem",
    "Refusal",
    "TiletuneError",
    "Workload",
    "import_bytes",
    "import_path",
    "load",
    "record",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Client": "client.api",
    "Entry": "client.workload",
    "ImportOptions": "client.importers",
    "Kernels": "client.calling",
    "MRange": "client.workload",
    "NotFound": "client.errors",
    "Problem": "kernels.problem",
    "Refusal": "kernels.errors",
    "TiletuneError": "kernels.errors",
    "Workload": "client.workload",
    "import_bytes": "client.importers",
    "import_path": "client.importers",
    "load": "client.bundle",
    "record": "client.recorder",
}


def __getattr__(name: str) -> Any:
    if name == "torch":
        return pkgutil.resolve_name("tiletune.torch")
    if name not in _HOMES:
        raise AttributeError(f"module 'tiletune' has no attribute {name!r}")
    return pkgutil.resolve_name(f"tiletune.{_HOMES[name]}:{name}")

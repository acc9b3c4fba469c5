"""tiletune searches, verifies, times and serves tensor-core matmul kernels."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiletune.client.api import Client
    from tiletune.client.calling import Kernels
    from tiletune.client.errors import NotFound
    from tiletune.kernels.errors import Refusal, TiletuneError
    from tiletune.kernels.problem import Problem

__all__ = ["Client", "Kernels", "NotFound", "Problem", "Refusal", "TiletuneError"]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Client": "client.api",
    "Kernels": "client.calling",
    "NotFound": "client.errors",
    "Problem": "kernels.problem",
    "Refusal": "kernels.errors",
    "TiletuneError": "kernels.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tiletune' has no attribute {name!r}")
    return pkgutil.resolve_name(f"tiletune.{_HOMES[name]}:{name}")

"""How the service wakes workers. A message carries only a task's id: the database is the record."""

import socket
from pathlib import Path
from typing import Any

from tiletune.kernels.targets import Pool

TASK_NAME = "tiletune.tune"


def queue_name(pool: Pool, target: str | None) -> str:
    """One for each pool and GPU model. The emulator, which has no model, has its own."""
    return f"{pool}.{target}" if target else f"{pool}.emulator.any"


def broker_folder(broker: str) -> Path | None:
    return None if "://" in broker else Path(broker).resolve()


def broker_identity(broker: str) -> str:
    """Equal for a service and a worker that can hear each other. It holds no password."""
    folder = broker_folder(broker)
    return f"the folder {folder} on {socket.gethostname()}" if folder else "a broker URL"


def celery_settings(broker: str, scratch: Path) -> dict[str, Any]:
    """`scratch` is this process's own. The filesystem broker writes there, since it does not write atomically."""
    settings: dict[str, Any] = {
        "broker_url": broker,
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "accept_content": ["json"],
        "task_acks_late": True,  # with early acks, a busy worker would hold the next message
        "task_ignore_result": True,
        "worker_prefetch_multiplier": 1,
        "worker_enable_remote_control": False,
        "broker_transport_options": {
            # Leases do the redelivering. And an ack that Redis never got would use up the worker's prefetch for good.
            "ack_emulation": False,
            # A Redis that has gone silent must not hold up the dispatcher, which also takes back leases.
            "socket_connect_timeout": 3,
            "socket_timeout": 10,
            "max_retries": 0,
        },
    }
    if folder := broker_folder(broker):
        folder.mkdir(parents=True, exist_ok=True)
        settings["broker_url"] = "filesystem://localhost"
        settings["broker_transport_options"] = {
            "data_folder_in": str(folder),
            "data_folder_out": str(scratch),
            "control_folder": str(scratch),
            "polling_interval": 0.02,
        }
    return settings

"""Logs on standard error: an event and its facts, as a line of text or of JSON."""

import json
import logging
from datetime import UTC, datetime

# What every record has; anything else came from `extra`. uvicorn and Celery add a second copy of the message.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, event = record.levelname.lower(), record.getMessage()
        facts = {name: value for name, value in vars(record).items() if name not in _STANDARD and value is not None}
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            head = {"time": at, "level": level, "logger": record.name, "event": event}
            return json.dumps(head | facts | trace, default=str)
        # Quoting keeps a user's text from starting a line of its own.
        words = [f"{name}={json.dumps(value, default=str)}" for name, value in facts.items()]
        return "\n".join([" ".join([at, level, event, *words]), *trace.values()])


def configure(log_format: str, quiet: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    if not quiet:
        logging.getLogger("tiletune").setLevel(logging.INFO)

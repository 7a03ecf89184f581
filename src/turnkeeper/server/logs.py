"""The server's log: one JSON object a line, on stderr."""

import logging

import msgspec

from turnkeeper.api.events import format_timestamp
from turnkeeper.redaction import Redactor

_FIELDS = ("session_id", "turn_id", "trace_id", "status", "code", "url")


class _JsonLines(logging.Formatter):
    def __init__(self, redactor: Redactor) -> None:
        super().__init__()
        self._redactor = redactor

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_timestamp(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        entry |= {name: value for name in _FIELDS if (value := getattr(record, name, None))}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return self._redactor.line(msgspec.json.encode(entry)).decode()


def configure_logging(redactor: Redactor) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(redactor))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("turnkeeper").setLevel(logging.INFO)
    # A full disk must not turn a log line into an error of its own.
    logging.raiseExceptions = False

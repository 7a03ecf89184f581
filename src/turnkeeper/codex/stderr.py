"""Reads the two faults that Codex reports only on its standard error."""

import re
from pathlib import Path

from turnkeeper.process.pipes import Spool

_FAULT = re.compile(
    rb"\S+ ERROR codex_app_server\S*: Failed to (write to stdout|deserialize JSONRPCMessage): (.*)"
)


class StderrWatch:
    def __init__(self, path: Path) -> None:
        self._file = Spool(path, 0)
        # After one failed write Codex works on, but never writes another frame.
        self.write_failure: str | None = None
        # Codex drops a frame that it cannot parse, and sends no reply.
        self.parse_failure: str | None = None

    def read(self) -> None:
        """Take in the lines that are new."""
        while lines := self._file.read_lines():
            for fault in filter(None, map(_FAULT.match, lines)):
                reason = fault[2].decode(errors="replace")
                if fault[1] == b"write to stdout":
                    self.write_failure = reason
                else:
                    self.parse_failure = reason

    def reserve(self) -> None:
        """Keep room for Codex to report a full disk."""
        self._file.reserve(16 << 10)

    def close(self) -> None:
        self._file.close()

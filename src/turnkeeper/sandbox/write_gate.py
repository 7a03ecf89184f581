"""Holds back a sandbox's next commands and writes. What already runs there goes on."""

import time
from dataclasses import dataclass
from pathlib import Path

_POLL_SECONDS = 0.002


@dataclass(frozen=True)
class WriteGate:
    # It exists while the gate is closed. Unlike a lock, it stays if the server dies.
    path: Path

    @property
    def is_closed(self) -> bool:
        return self.path.exists()

    def close(self) -> None:
        self.path.touch(0o600)

    def open(self) -> None:
        self.path.unlink(missing_ok=True)

    def wait(self) -> None:
        while self.is_closed:
            time.sleep(_POLL_SECONDS)

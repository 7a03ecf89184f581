"""One adapter for each kind of record. An adapter only turns lines into journal records."""

from typing import Any, Protocol

from turnkeeper.replay.collector import EventCollector
from turnkeeper.replay.formats.app_server import BareFrames, WrappedFrames
from turnkeeper.replay.formats.early_exec import EarlyExec
from turnkeeper.replay.formats.exec_json import ExecJson
from turnkeeper.replay.formats.journal import JournalLines, SavedEvents
from turnkeeper.replay.formats.rollout import Rollout


class Adapter(Protocol):
    name: str

    def __init__(self, collector: EventCollector) -> None: ...

    @staticmethod
    def recognises(line: dict[str, Any]) -> bool: ...

    def take(self, line: bytes) -> None:
        """Turn one line into records. Raises what msgspec does for a line that cannot be read."""

    def finish(self) -> None: ...


ADAPTERS: tuple[type[Adapter], ...] = (
    JournalLines,
    SavedEvents,
    WrappedFrames,
    BareFrames,
    ExecJson,
    EarlyExec,
    Rollout,
)

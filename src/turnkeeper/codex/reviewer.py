"""Reads what a review has spent. Codex reports that in no frame, only in the reviewer's own rollout."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from turnkeeper.codex.rollout_files import rollout_names
from turnkeeper.protocol.api import Usage
from turnkeeper.protocol.events import timestamp

_USAGE_MARK = b'"type":"token_usage_record"'


class _Payload(Struct):
    source: Any = None
    usage: Usage = Usage()


class _Line(Struct):
    timestamp: str
    payload: _Payload


def _decoded(line: bytes) -> _Line | None:
    try:
        return msgspec.json.decode(line, type=_Line)
    except msgspec.DecodeError:
        return None


class Reviewer:
    def __init__(self, rollouts: Path, started_at: float) -> None:
        self._rollouts, self._started_at = rollouts, started_at
        self._offsets: dict[str, int] = {}
        self._spent = Usage()

    def spent(self) -> Usage:
        """So far. It blocks, and reads each line once."""
        for name in rollout_names(self._rollouts):
            path = self._rollouts / name
            # File times are coarser than the clock.
            if path.stat().st_mtime > self._started_at - 2:
                with path.open("rb") as rollout:
                    self._spent = sum(self._new_calls(name, rollout), self._spent)
        return self._spent

    def _new_calls(self, name: str, rollout: IO[bytes]) -> Iterator[Usage]:
        first = _decoded(rollout.readline())
        if first is None or first.payload.source != {"subagent": "review"}:
            return
        rollout.seek(self._offsets.setdefault(name, 0))
        while (line := rollout.readline()).endswith(b"\n"):
            self._offsets[name] += len(line)
            record = _decoded(line) if _USAGE_MARK in line else None
            if record and record.timestamp >= timestamp(self._started_at):
                yield record.payload.usage

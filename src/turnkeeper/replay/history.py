"""A thread's rollouts as journal records, for a session to take in."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from turnkeeper.api.replay import Summary
from turnkeeper.codex.rollouts import place_rollout
from turnkeeper.journal.records import Record
from turnkeeper.redaction import Redactor
from turnkeeper.replay.formats.rollout import Rollout
from turnkeeper.replay.rebuild import Replay
from turnkeeper.replay.threads import RolloutFile

_BATCH = 1000


class Step(NamedTuple):
    time: float
    record: Record
    # Its line in the rollouts, read one after another.
    position: int


class History:
    """Turns rollout lines into journal records.

    All the lines are taken as `rollout`'s thread, whether they are its own or an ancestor's.
    """

    def __init__(self, rollout: RolloutFile) -> None:
        self._steps: list[Step] = []
        # The journal needs a time for every record, and the oldest rollouts have one only at their start.
        self._time = rollout.began
        self._replay = Replay(str(rollout.path), tap=self._tap)
        self._replay.use(Rollout(self._replay.collector, rollout.meta.id))

    def steps(self, lines: Iterable[bytes]) -> Iterator[Step]:
        for _ in self._replay.read(enumerate(lines, 1)):
            steps, self._steps = self._steps, []
            yield from steps

    def summary(self) -> Summary:
        return self._replay.summary()

    def _tap(self, record: Record, time: float | None) -> None:
        self._time = time or self._time
        self._steps.append(Step(self._time, record, self._replay.collector.position))


class RecordBuffer:
    """Redacted records in a scratch file, so that storing them holds the database for no parsing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)

    def add(self, steps: Iterable[Step], redactor: Redactor) -> None:
        with self._path.open("ab") as file:
            for time, record, _ in steps:
                file.write(b"%r %b%b\n" % (time, record[:1], redactor.line(record[1:])))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def batches(self) -> Iterator[tuple[float, Sequence[Record]]]:
        with self._path.open("rb") as file:
            for time, entries in groupby((line[:-1].split(b" ", 1) for line in file), itemgetter(0)):
                records = map(itemgetter(1), entries)
                while batch := list(islice(records, _BATCH)):
                    yield float(time), batch


def copy_while_reading(rollout: RolloutFile, folder: Path) -> Iterator[bytes]:
    """Yield a rollout's lines as they are, and make a plain copy for Codex without what others added."""
    draft = folder.parent / "draft"
    size = 0
    with draft.open("w+b") as copy:
        for line in rollout.lines():
            if rollout.length is not None and size >= rollout.length:
                break
            own = line.removeprefix(codecs.BOM_UTF8)
            if own.startswith((b"{", b"\0")):
                size += copy.write(own[:-2] + b"\n" if own.endswith(b"\r\n") else own)
            yield line
        copy.seek(0)
        place_rollout(folder, rollout.name, copy)
    draft.unlink()

"""Decides which sessions on this machine may run now.

There is a cap on awake sessions, and two sessions never write to one folder at once. Whoever has
waited longest goes first.
"""

from collections.abc import Callable
from itertools import islice
from pathlib import Path


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


class Scheduler:
    def __init__(self, max_awake: int, wake: Callable[[str], None]) -> None:
        self._max_awake, self._wake = max_awake, wake
        # Each with the folder that it writes to, if any. Dicts keep the order of arrival.
        self._waiting: dict[str, Path | None] = {}
        self._running: dict[str, Path | None] = {}
        self._idle: dict[str, None] = {}
        self._evicted: set[str] = set()
        # Running a turn that needs no Codex, and so no place and no folder.
        self._aside: set[str] = set()
        # Set when the process is leaving: no turn starts, and idle sessions go to sleep.
        self.closed = False

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting or self._aside)

    def is_running(self, session_id: str) -> bool:
        return session_id in self._running or session_id in self._aside

    def request(self, session_id: str, folder: Path | None) -> bool:
        """Whether the session may start a turn. If not, it is woken when it may."""
        if session_id in self._running and self._running[session_id] != folder:
            self.rest(session_id, awake=True)
        if session_id not in self._running:
            self._waiting[session_id] = folder
            self._admit(asking=session_id)
        return session_id in self._running

    def resume(self, session_id: str, folder: Path | None) -> None:
        """A turn that is running already cannot be made to wait."""
        self._idle.pop(session_id, None)
        self._waiting.pop(session_id, None)
        self._running[session_id] = folder

    def run_aside(self, session_id: str, *, awake: bool) -> None:
        self.rest(session_id, awake=awake)
        self._aside.add(session_id)

    def rest(self, session_id: str, *, awake: bool) -> None:
        """The session has no turn to run."""
        self._aside.discard(session_id)
        if session_id in self._running or session_id in self._waiting or awake != (session_id in self._idle):
            self._running.pop(session_id, None)
            self._waiting.pop(session_id, None)
            self.note_awake(session_id, awake)

    def note_awake(self, session_id: str, awake: bool) -> None:
        if awake:
            self._idle[session_id] = None
        else:
            self._idle.pop(session_id, None)
        self._admit()

    def must_sleep(self, session_id: str) -> bool:
        return self.closed or session_id in self._evicted

    def writer_in(self, folder: Path | None) -> str | None:
        others = self._running.items()
        return next(
            (other for other, theirs in others if folder and theirs and _overlap(folder, theirs)), None
        )

    def _admit(self, asking: str | None = None) -> None:
        short_of = 0
        for session_id, folder in list(self._waiting.items()):
            if self.writer_in(folder):
                continue
            if session_id not in self._idle and len(self._running) + len(self._idle) >= self._max_awake:
                short_of += 1
                continue
            self.resume(session_id, folder)
            if session_id != asking:
                self._wake(session_id)
        evicted, self._evicted = self._evicted, set(islice(self._idle, short_of))
        for session_id in self._evicted - evicted:
            self._wake(session_id)

"""Decides which sessions on this machine may run now.

There is a cap on awake sessions, and two sessions never write to one folder at once. Whoever has
waited longest goes first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


class Scheduler:
    """Hands out places for processes, and folders to write in. `wake` is called with whom it concerns."""

    def __init__(self, max_awake: int, wake: Callable[[str], None]) -> None:
        self._max_awake = max_awake
        self._wake = wake
        # Each with the folder that it writes to, if any. Dicts keep the order of arrival.
        self._waiting: dict[str, Path | None] = {}
        self._running: dict[str, Path | None] = {}
        self._idle: dict[str, None] = {}
        self._evicted: set[str] = set()
        # Running a turn that needs no process, and so no place and no folder.
        self._in_process: set[str] = set()
        # Running a turn that waits for a usage limit, or for its place and folder after that.
        self.paused: set[str] = set()
        # Set when the process is leaving: no turn starts, and idle sessions go to sleep.
        self.closed = False

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting or self._in_process or self.paused)

    def is_running(self, session_id: str) -> bool:
        return session_id in self._running or session_id in self._in_process or session_id in self.paused

    def try_acquire(self, session_id: str, folder: Path | None) -> bool:
        """Take a place and the folder. If False, the session is in line, and is woken when it has them."""
        if session_id in self._running and self._running[session_id] != folder:
            self.release(session_id, awake=True)
        if session_id not in self._running:
            self._waiting[session_id] = folder
            self._admit(asking=session_id)
        return session_id in self._running

    def mark_running(self, session_id: str, folder: Path | None) -> None:
        """Take a place and the folder at once, as a turn that is running already must."""
        self._idle.pop(session_id, None)
        self._waiting.pop(session_id, None)
        self._running[session_id] = folder

    def mark_running_in_process(self, session_id: str, *, awake: bool) -> None:
        """Note a running turn that takes no place. The session keeps one if it is `awake`."""
        self.release(session_id, awake=awake)
        self._in_process.add(session_id)

    @contextmanager
    def pause(self, session_id: str) -> Iterator[None]:
        """Free a running turn's place and folder. It counts as running while the block lasts."""
        self.release(session_id, awake=False)
        self.paused.add(session_id)
        try:
            yield
        finally:
            self.paused.discard(session_id)

    def release(self, session_id: str, *, awake: bool) -> None:
        """Free the session's folder or spot in line, and its place too unless it is `awake`."""
        self._in_process.discard(session_id)
        if session_id in self._running or session_id in self._waiting or awake != (session_id in self._idle):
            self._running.pop(session_id, None)
            self._waiting.pop(session_id, None)
            self.set_awake(session_id, awake)

    def set_awake(self, session_id: str, awake: bool) -> None:
        if awake:
            self._idle[session_id] = None
        else:
            self._idle.pop(session_id, None)
        self._admit()

    def must_sleep(self, session_id: str) -> bool:
        return self.closed or session_id in self._evicted

    def writer_in(self, folder: Path | None) -> str | None:
        """Return who is writing in, above or below a folder, if anyone."""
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
            self.mark_running(session_id, folder)
            if session_id != asking:
                self._wake(session_id)
        evicted = self._evicted
        self._evicted = set(islice(self._idle, short_of))
        for session_id in self._evicted - evicted:
            self._wake(session_id)

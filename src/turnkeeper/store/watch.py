"""Tells hosts and readers in this process that a session's journal has grown."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnkeeper.store.commits import Commit

FEED = "feed"
# A watcher that falls further behind reads from the database, so it costs no more memory.
KEPT_COMMITS = 4


class Watch:
    """One reader's queue of changes to a journal."""

    def __init__(self) -> None:
        # None stands for a change whose content is only in the database.
        self._commits: deque[Commit | None] = deque(maxlen=KEPT_COMMITS)
        self._waiter: asyncio.Future[None] | None = None

    def push(self, commit: Commit | None) -> None:
        self._commits.append(commit)
        self._stop_waiting()

    def take(self) -> list[Commit | None]:
        """Return the latest changes, oldest first. Earlier ones may have been dropped."""
        commits = list(self._commits)
        self._commits.clear()
        return commits

    async def wait(self, timeout: float) -> bool:
        """Wait for a change, and return whether one came before the time ran out."""
        if not self._commits:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self._stop_waiting)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return bool(self._commits)

    def _stop_waiting(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class JournalWatchers:
    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = defaultdict(set)
        self._listeners: list[Callable[[Commit], None]] = []
        # Set when the process is leaving: readers should let go.
        self.closed = False

    @contextmanager
    def watch(self, topic: str) -> Iterator[Watch]:
        """Watch a session by its id, or `FEED`."""
        watch = Watch()
        self._watches[topic].add(watch)
        try:
            yield watch
        finally:
            self._watches[topic].remove(watch)
            if not self._watches[topic]:
                del self._watches[topic]

    @contextmanager
    def subscribe(self, *listeners: Callable[[Commit], None]) -> Iterator[None]:
        """Call the listeners after each commit that this process makes, until the block ends."""
        self._listeners += listeners
        try:
            yield
        finally:
            for listener in listeners:
                self._listeners.remove(listener)

    def publish(self, commit: Commit) -> None:
        for watch in self._watches.get(commit.state.session_id, ()):
            watch.push(commit)
        if commit.notable:
            self.poke(FEED)
        for listener in self._listeners:
            listener(commit)

    def is_watched(self, topic: str) -> bool:
        return topic in self._watches

    def poke(self, topic: str, commit: Commit | None = None) -> None:
        """Send a topic's watchers to the database, or give them another process's commit."""
        for watch in self._watches.get(topic, ()):
            watch.push(commit)

    def wake_all_watchers(self) -> None:
        for topic in self._watches:
            self.poke(topic)

    def close(self) -> None:
        self.closed = True
        self.wake_all_watchers()

"""Publishes journals from the outbox. No turn waits for it: it reads what is already committed."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import zstandard

from turnkeeper.kafka.clients import DELIVERY_SECONDS, build_client_options
from turnkeeper.kafka.messages import to_messages
from turnkeeper.kafka.sender import Sender
from turnkeeper.settings import Settings
from turnkeeper.store.commits import Commit
from turnkeeper.store.holders import name_holder
from turnkeeper.store.journal import Batch, Journal
from turnkeeper.store.outbox import Outbox

log = logging.getLogger(__name__)

LEASE_SECONDS = 2 * DELIVERY_SECONDS
# Commits gather for this long, so that a round costs the store little.
GATHER_SECONDS = 0.2
# Other processes' commits are found only by looking.
POLL_SECONDS = 2
LONGEST_BACKOFF = 10
# For one round, which keeps its memory bounded and lets no session hold up the others.
ROUND_SESSIONS = 200
ROUND_BYTES = 8 << 20
SESSION_BYTES = 1 << 20


class Publisher:
    def __init__(self, settings: Settings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._sender = Sender(build_client_options(settings))
        self._outbox = Outbox(journal.database)
        self._holder = name_holder(settings)
        self._thread = ThreadPoolExecutor(1, "kafka")
        self._grown: set[str] = set()
        self._looked_at = 0.0

    @property
    def error(self) -> str | None:
        return self._sender.error

    async def run(self) -> None:
        try:
            # The first round looks at every session, so earlier commits are not missed.
            with self._journal.changes.subscribe(self._listen):
                await self._keep_publishing()
        finally:
            self._sender.abandon()
            self._thread.submit(self._sender.close)
            self._thread.shutdown()

    async def catch_up(self, seconds: float) -> None:
        """Give `run` a moment for the last records. What is left waits for the next server."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.error and (await self._outbox.lag()).records:
                    await asyncio.sleep(GATHER_SECONDS / 4)

    async def _keep_publishing(self) -> None:
        backoff = GATHER_SECONDS
        while True:
            try:
                failed = not await self._publish_all()
            except Exception:
                # Turns must go on, whatever happens here.
                log.exception("publishing to Kafka failed")
                failed = True
            backoff = min(backoff * 2, LONGEST_BACKOFF) if failed else GATHER_SECONDS
            await asyncio.sleep(backoff)

    def _listen(self, commit: Commit) -> None:
        self._grown.add(commit.state.session_id)

    async def _publish_all(self) -> bool:
        grown, self._grown = self._grown, set()
        everyone = time.monotonic() - self._looked_at > POLL_SECONDS or len(grown) > ROUND_SESSIONS
        if everyone:
            self._looked_at = time.monotonic()
        more = everyone or bool(grown)
        while more:
            cursors = await self._outbox.lease(
                self._holder, LEASE_SECONDS, ROUND_SESSIONS, None if everyone else grown
            )
            if not cursors:
                if everyone:
                    await asyncio.wrap_future(self._thread.submit(self._sender.idle))
                break
            work, more = await self._read(cursors)
            if not await self._publish(cursors, work):
                log.warning("Kafka did not take everything; it will be sent again: %s", self.error)
                self._looked_at = 0
                return False
            everyone = True
        return True

    async def _read(self, cursors: dict[str, int]) -> tuple[list[tuple[str, Batch]], bool]:
        """Return a round's batches, and whether more are waiting."""
        work: list[tuple[str, Batch]] = []
        total = 0
        more = len(cursors) == ROUND_SESSIONS
        share = min(SESSION_BYTES, ROUND_BYTES // len(cursors))
        for session_id, cursor in cursors.items():
            full_at = total + share
            async for batch in self._journal.batches(session_id, cursor):
                work.append((session_id, batch))
                total += zstandard.frame_content_size(batch.packed_records)
                if total >= full_at:
                    more = True
                    break
            if total >= 2 * ROUND_BYTES:
                return work, True
        return work, more

    async def _publish(self, cursors: dict[str, int], work: list[tuple[str, Batch]]) -> bool:
        def send() -> list[bool]:
            return self._sender.send([list(to_messages(self._settings, *each)) for each in work])

        delivered = await asyncio.wrap_future(self._thread.submit(send))
        for (session_id, batch), arrived in zip(work, delivered, strict=True):
            if arrived and batch.first_record == cursors[session_id] + 1:
                cursors[session_id] = batch.last_record
        await self._outbox.release(self._holder, cursors)
        return all(delivered)

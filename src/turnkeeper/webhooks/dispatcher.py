"""Sends each webhook its messages, in order. Each has a task of its own, so a dead receiver delays no other.

Every server runs a dispatcher, and a lease gives a webhook to one of them at a time. A cursor moves only
after the receiver has answered, so a crash repeats messages and loses none.
"""

import asyncio
import contextlib
import logging
import random
import time
from functools import cached_property
from typing import TYPE_CHECKING

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.runtime.context import Storage
from turnkeeper.store.holders import name_holder
from turnkeeper.store.watch import FEED
from turnkeeper.webhooks import sending
from turnkeeper.webhooks.store import WEBHOOKS, Backlog, StoredWebhook, WebhookStore

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

# Nothing announces a task's message, or that a wait has ended.
POLL_SECONDS = 0.5
SAVE_SECONDS = 1
PAGE = 32
FIRST_DELAY = 1
LONGEST_DELAY = 300
LONGEST_RETRY_AFTER = 3600


def choose_delay(failures: int, retry_after: float = 0) -> float:
    """Return how long to wait after so many failures in a row."""
    doubled: float = min(FIRST_DELAY * 2 ** min(failures - 1, 20), LONGEST_DELAY)
    return max(doubled * random.uniform(0.75, 1), min(retry_after, LONGEST_RETRY_AFTER))


class Dispatcher:
    def __init__(self, rt: Storage) -> None:
        self._settings = rt.settings
        self._changes = rt.journal.changes
        self._store = WebhookStore(rt)
        self._holder = name_holder(rt.settings)
        self._lease = rt.settings.failover_after
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._backlogs: list[Backlog] = []
        self._closing = contextlib.AsyncExitStack()

    @property
    def busy(self) -> bool:
        """Whether a message waits to be delivered."""
        return any(backlog.is_behind for backlog in self._backlogs)

    async def run(self) -> None:
        async with self._closing, asyncio.TaskGroup() as group:
            while True:
                # With no webhook, a turn must not even wake this loop.
                topic = FEED if self._backlogs else WEBHOOKS
                with self._changes.watch(topic) as watch:
                    try:
                        await self._dispatch(group)
                    except TurnkeeperError as error:
                        log.warning("webhooks cannot be sent for now: %s", error)
                    if topic == FEED or not self._backlogs:
                        await watch.wait(POLL_SECONDS if topic == FEED else self._lease)

    async def catch_up(self, seconds: float) -> None:
        """Give `run` a moment for the last messages. What is left waits for the next server."""
        with contextlib.suppress(TimeoutError, TurnkeeperError):
            async with asyncio.timeout(seconds):
                while any(each.is_behind and not each.retry_at for each in await self._store.list_backlogs()):
                    await asyncio.sleep(0.02)

    async def _dispatch(self, group: asyncio.TaskGroup) -> None:
        self._backlogs = await self._store.list_backlogs()
        for removed in self._serving.keys() - {backlog.id for backlog in self._backlogs}:
            self._serving[removed].cancel()
        for backlog in self._backlogs:
            if backlog.is_behind and backlog.retry_at <= time.time() and backlog.id not in self._serving:
                serving = group.create_task(self._serve(backlog.id), name=backlog.id)
                self._serving[backlog.id] = serving
                serving.add_done_callback(lambda done: self._serving.pop(done.get_name()))

    async def _serve(self, webhook_id: str) -> None:
        try:
            if webhook := await self._store.lease(webhook_id, self._holder, self._lease):
                await self._send_while_held(webhook)
                # What came during the last save would otherwise wait for the next poll.
                self._changes.poke(FEED)
        except Exception as error:
            # Turns and the other webhooks must go on, whatever happens here.
            log.warning("%s will be taken up again: %r", webhook_id, error)
            await asyncio.sleep(FIRST_DELAY)

    async def _send_while_held(self, webhook: StoredWebhook) -> None:
        sender = asyncio.create_task(self._send_pending(webhook))
        try:
            while not (await asyncio.wait([sender], timeout=min(SAVE_SECONDS, self._lease / 3)))[0]:
                if not await self._store.save(webhook, self._holder, self._lease):
                    return
            sender.result()
        finally:
            sender.cancel()
            await asyncio.wait([sender])
            await self._store.save(webhook, self._holder, 0)

    async def _send_pending(self, webhook: StoredWebhook) -> None:
        """Send until nothing has come for a moment, or an attempt fails."""
        progress = webhook.progress
        destination = await self._store.load_destination(webhook.id)
        if destination is None:
            await self._back_off(webhook, sending.Failure("Its URL and secret are missing from the vault."))
            return
        with self._changes.watch(FEED) as watch:
            while True:
                watch.take()
                page, reached = await self._store.read_pending(webhook, PAGE)
                for message in page:
                    if failure := await sending.send(self._client, destination, message):
                        await self._back_off(webhook, failure)
                        return
                    progress.count_delivery(message)
                progress.position = reached
                # Events come in bursts, and each lease and release is a write that turns would wait behind.
                if len(page) < PAGE and (self._changes.closed or not await watch.wait(POLL_SECONDS)):
                    return

    async def _back_off(self, webhook: StoredWebhook, failure: sending.Failure) -> None:
        progress = webhook.progress
        now = time.time()
        progress.failures += 1
        progress.error = failure.reason
        progress.retry_at = now + choose_delay(progress.failures, failure.retry_after)
        log.warning("%s was not delivered to: %s", webhook.id, failure.reason)
        if failure.status == 410:
            progress.disabled_at = now
        # Only after a failure, so that a server that was off for long still sends what it has.
        elif count := await self._store.skip_older(webhook, now - self._settings.webhook_days * 86400):
            log.error("%s: %d messages were given up after `webhook_days`", webhook.id, count)

    @cached_property
    def _client(self) -> "httpx2.AsyncClient":
        client = sending.open_client()
        self._closing.push_async_callback(client.aclose)
        return client

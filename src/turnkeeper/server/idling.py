"""Has a server that a command started leave when nobody needs it."""

import asyncio
import time

from turnkeeper.server.context import Service

# For the connection of a command that has just ended to close.
_CLOSING_SECONDS = 1


async def _has_work(service: Service) -> bool:
    waiting = await service.rt.queries.sessions(state="waiting", limit=1)
    unpublished = (await service.publishing.status()).lag
    return bool(service.is_busy() or waiting or unpublished)


async def leave_when_idle(service: Service) -> None:
    patience = service.rt.settings.leave_after
    needed_at = time.monotonic()
    requests = service.requests
    while time.monotonic() - needed_at < patience:
        await asyncio.sleep(min(patience / 10, 5))
        if await _has_work(service) or service.open_requests or service.requests != requests:
            needed_at = time.monotonic()
            requests = service.requests
    service.request_exit("idle")


async def leave_if_unneeded(service: Service) -> bool:
    """Exit, unless there is another caller, work or an awake session. Returns whether the server exits.

    It counts connections, so a request whose caller has gone does not keep the server running.
    """
    if not service.rt.settings.background:
        return False
    deadline = time.monotonic() + _CLOSING_SECONDS
    service.dismissals += 1
    try:
        while not await service.rt.queries.sessions(state="idle", limit=1) and time.monotonic() < deadline:
            if not await _has_work(service) and len(service.connections) <= service.dismissals:
                service.request_exit("idle")
                return True
            await asyncio.sleep(0.02)
        return False
    finally:
        service.dismissals -= 1

"""What route handlers ask for by type."""

import asyncio
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from typing import Annotated, Literal

from fastapi import Depends, Header, Path, Query, Request

from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cleanup.collector import Collector
from turnkeeper.runtime.context import Runtime
from turnkeeper.server.metrics import Metrics
from turnkeeper.server.publishing import Publishing
from turnkeeper.store.queries import StoredSession

# `stop` interrupts the turns; `leave` and `restart` leave them running; `idle` has none.
Exit = Literal["stop", "leave", "restart", "idle"]


@dataclass
class Service:
    """What the routes of one running server share."""

    rt: Runtime
    metrics: Metrics
    publishing: Publishing
    collector: Collector
    # Whether it runs a turn or a task, or must stay for one to come.
    is_busy: Callable[[], bool]
    exit: asyncio.Future[Exit] = field(default_factory=asyncio.Future)
    open_requests: int = 0
    requests: int = 0
    connections: Sized = ()
    # How many of those connections are asking it to leave.
    dismissals: int = 0

    def request_exit(self, how: Exit) -> None:
        if not self.exit.done():
            self.exit.set_result(how)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _runtime(request: Request) -> Runtime:
    return (await _service(request)).rt


async def _caller(request: Request) -> Caller:
    caller: Caller | None = getattr(request.state, "caller", None)
    if caller is None:
        raise TurnkeeperError.of("unauthorized", "This route needs a token.")
    return caller


async def _session(
    request: Request, session: Annotated[str, Path(description="The session's id or name")]
) -> StoredSession:
    return await (await _runtime(request)).queries.session(session, await _caller(request))


TheService = Annotated[Service, Depends(_service)]
Rt = Annotated[Runtime, Depends(_runtime)]
TheCaller = Annotated[Caller, Depends(_caller)]
TheSession = Annotated[StoredSession, Depends(_session)]
KeyHeader = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)]
Limit = Annotated[int, Query(ge=1, le=1000)]
MAX_CURSOR = 2**62

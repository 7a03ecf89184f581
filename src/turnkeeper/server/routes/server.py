"""The server itself."""

from typing import get_args

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from turnkeeper import __version__
from turnkeeper.api.sessions import SessionState
from turnkeeper.server.context import TheService
from turnkeeper.server.idling import leave_if_unneeded
from turnkeeper.server.routing import Router

router = Router(prefix="")


@router.route("GET", "/healthz")
async def health() -> dict[str, str]:
    """Get the server's version. It needs no token."""
    return {"status": "ok", "version": __version__}


@router.route("GET", "/metrics", media_type="text/plain")
async def metrics(service: TheService) -> Response:
    """Get Prometheus metrics: sessions, turns, tokens, events, commits, readers and responses."""
    counts = await service.rt.queries.count_by_state()
    for state in get_args(SessionState):
        service.metrics.sessions.labels(state).set(counts.get(state, 0))
    await service.publishing.status()
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.route("POST", "/v1/server/stop", 204)
async def stop_server(service: TheService) -> None:
    """Interrupt all turns, end every agent, and exit."""
    service.request_exit("stop")


@router.route("POST", "/v1/server/restart", 204)
async def restart_server(service: TheService) -> None:
    """Leave running turns for the next server, and start it."""
    service.request_exit("restart")


@router.route("POST", "/v1/server/dismiss")
async def dismiss_server(service: TheService) -> dict[str, bool]:
    """Have a server that a command started exit, unless someone else needs it. Answers `leaving`."""
    return {"leaving": await leave_if_unneeded(service)}

"""Keeps a listener open for each agent that has a route to its model."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Iterable

from turnkeeper.sandbox.gateway.meter import ModelRoute
from turnkeeper.sandbox.instance import Sandbox

log = logging.getLogger(__name__)


class ModelServices:
    def __init__(self, open_inside: Callable[[int, int], socket.socket]) -> None:
        self._open_inside = open_inside
        self._open: dict[Sandbox, contextlib.AsyncExitStack] = {}
        self._failed: set[Sandbox] = set()

    def __bool__(self) -> bool:
        return bool(self._open)

    async def update(self, sandboxes: Iterable[Sandbox]) -> None:
        """Serve those of these sandboxes that have a route, and stop serving any that was removed."""
        self._failed = {sandbox for sandbox in self._failed if sandbox.folder.exists()}
        for sandbox in [sandbox for sandbox in self._open if not sandbox.folder.exists()]:
            await self._open.pop(sandbox).aclose()
        for sandbox in sandboxes:
            if sandbox in self._open or not (route := sandbox.meter.read_route()):
                continue
            try:
                if listener := self._listen(sandbox, route):
                    await self._serve(sandbox, route, listener)
            except OSError as error:
                if sandbox not in self._failed:
                    log.warning("cannot serve the model for %s: %s", sandbox.folder.name, error)
                self._failed.add(sandbox)

    def _listen(self, sandbox: Sandbox, route: ModelRoute) -> socket.socket | None:
        if route.network:
            return socket.create_server(("127.0.0.1", route.port))
        pid = sandbox.find_init()
        return self._open_inside(pid, route.port) if pid else None

    async def _serve(self, sandbox: Sandbox, route: ModelRoute, listener: socket.socket) -> None:
        # An HTTP client is slow to import, and a gateway that serves only Codex needs none.
        from turnkeeper.sandbox.gateway.model_proxy import ModelProxy

        # Connections inherit it. Otherwise a token could wait for the one before it to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stack = self._open[sandbox] = contextlib.AsyncExitStack()
        proxy = ModelProxy(sandbox.meter, route)
        stack.push_async_callback(proxy.close)
        stack.callback((await asyncio.start_server(proxy.serve, sock=listener)).close)
        sandbox.meter.mark_served()

"""Runs a caller's command in a session's sandbox, for as long as the caller listens."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

import msgspec
from fastapi import Response
from starlette.types import Receive, Scope, Send

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.execution import ExecExited, ExecFailed, ExecLine, NewExec
from turnkeeper.server.context import Rt, TheSession
from turnkeeper.server.routing import Router
from turnkeeper.sessions import execution

router = Router()

_NDJSON = "application/x-ndjson"
_HEADERS = [
    (b"content-type", _NDJSON.encode()),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


@router.route("POST", "/sessions/{session}/exec", media_type=_NDJSON)
async def exec_command(rt: Rt, stored: TheSession, body: NewExec) -> Response:
    """Run a command in the session's sandbox. Closing the connection ends it.

    Each line is `{"type": "output", "stream", "data"}`, with the data in base64, or is empty. The last is
    `{"type": "exited", "exit_code"}` or `{"type": "failed", "error"}`.
    """
    return _ExecResponse(functools.partial(execution.execute, rt, stored, body), rt.settings.heartbeat)


class _ExecResponse(Response):
    """Begins only with its first line, so that a refusal has the status that it has on any route."""

    def __init__(self, execute: Callable[[execution.OnOutput], Awaitable[int]], heartbeat: float) -> None:
        super().__init__()
        self._execute = execute
        self._heartbeat = heartbeat
        self._started = False
        self._sending = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        running = asyncio.ensure_future(self._run(send))
        # The body has been read, so the next message says that the caller has gone.
        gone = asyncio.ensure_future(receive())
        try:
            while not (running.done() or gone.done()):
                done, _ = await asyncio.wait(
                    [running, gone], timeout=self._heartbeat, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    await self._send(send, None)
        finally:
            gone.cancel()
            running.cancel()
            await asyncio.wait([running])
        if not running.cancelled():
            running.result()
            await send({"type": "http.response.body"})

    async def _run(self, send: Send) -> None:
        try:
            ending: ExecLine = ExecExited(await self._execute(functools.partial(self._send, send)))
        except TurnkeeperError as error:
            if not self._started:
                raise
            ending = ExecFailed(error.problem)
        await self._send(send, ending)

    async def _send(self, send: Send, line: ExecLine | None) -> None:
        async with self._sending:
            if not self._started:
                self._started = True
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            body = msgspec.json.encode(line) if line else b""
            await send({"type": "http.response.body", "body": body + b"\n", "more_body": True})

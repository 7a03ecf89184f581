"""The one server that a run's trials talk to: the model proxy at /v1, and the worlds at /mcp."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import mcp_types
import msgspec
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from turnkeeper.evals.model.other_agents import AgentProxy
from turnkeeper.evals.model.proxy import Proxy
from turnkeeper.evals.model.toolbox import WORLD_SERVER, Json
from turnkeeper.evals.scoring.ledger import MAIN, Entry, as_text
from turnkeeper.evals.world_runner import WorldRunner
from turnkeeper.sandbox.gateway.model_apis import APIS, KEY_HEADERS
from turnkeeper.server.embedded import EmbeddedServer
from turnkeeper.testing.other_apis import OtherRequest, read_other_request
from turnkeeper.testing.steps import HttpFault, ModelRequest

_EVENT_STREAM = {
    "type": "http.response.start",
    "status": 200,
    "headers": [(b"content-type", b"text/event-stream")],
}


@dataclass(frozen=True)
class _TrialEndpoints:
    proxy: Proxy
    world_runner: WorldRunner


class Loopback:
    """The ASGI application that routes each trial's requests to its proxy and its world."""

    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._guests: dict[str, _TrialEndpoints] = {}
        server: Server[Any] = Server(WORLD_SERVER, on_list_tools=_list_tools, on_call_tool=_call_tool)
        self.worlds = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    @contextmanager
    def admit(self, proxy: Proxy, world_runner: WorldRunner) -> Iterator[str]:
        """Yield a token that opens this trial's proxy and world, and no other's, until the trial ends."""
        token = secrets.token_hex(20)
        self._guests[token] = _TrialEndpoints(proxy, world_runner)
        try:
            yield token
        finally:
            del self._guests[token]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        token = next((request.headers[name] for name in KEY_HEADERS if name in request.headers), "")
        guest = self._guests.get(token.removeprefix("Bearer "))
        line = f"{request.method} {scope['path']}"
        if guest is None:
            await _refusal(401, {"message": "The token is not a running trial's."})(scope, receive, send)
        elif scope["path"] == "/mcp":
            await self.worlds.handle_request({**scope, "guest": guest}, receive, send)
        elif line == "POST /v1/responses" or any(
            api.generates.fullmatch(scope["path"]) for api in APIS.values()
        ):
            with contextlib.suppress(ClientDisconnect):
                await _proxy(guest.proxy, request, send)
        elif line == "GET /v1/models":
            await JSONResponse({"models": [], "data": []})(scope, receive, send)
        elif any(api.counts and api.counts.fullmatch(scope["path"]) for api in APIS.values()):
            # The agent then estimates.
            await _refusal(404, {"message": "The proxy counts no tokens."})(scope, receive, send)
        else:
            guest.proxy.refuse(line)
            await _refusal(404, {"message": f"The proxy does not carry {line}."})(scope, receive, send)


def _refusal(status: int, error: Json) -> JSONResponse:
    return JSONResponse({"error": error}, status)


async def _proxy(proxy: Proxy, request: Request, send: Send) -> None:
    """Relay one response, and stop paying for it as soon as Codex hangs up."""
    body = msgspec.json.decode(await request.body())
    headers = dict(request.headers)
    target = "?".join(filter(None, (request.url.path, request.url.query)))
    asked = read_other_request(target, body, headers) or ModelRequest(body, headers)
    async with asyncio.TaskGroup() as tasks:
        relaying = tasks.create_task(_relay(proxy, asked, request, send))
        # With the body read, this returns only once the response has ended or the connection has.
        await request.receive()
        relaying.cancel()


async def _relay(proxy: Proxy, asked: ModelRequest, request: Request, send: Send) -> None:
    begun = False
    other = asked if isinstance(asked, OtherRequest) else None
    try:
        async with aclosing(proxy.respond(asked)) as events:
            async for event in events:
                if other and not other.streams:
                    await JSONResponse(event)(request.scope, request.receive, send)
                    return
                if not begun:
                    await send(_EVENT_STREAM)
                    begun = True
                chunk = other.encode_event(event) if other else b"data: %b\n\n" % msgspec.json.encode(event)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if not begun:
            raise HttpFault(502, {"message": "The provider's answer had no events."})
    except HttpFault as fault:
        if not begun:
            await _refusal(fault.status, fault.error)(request.scope, request.receive, send)
            return
    await send({"type": "http.response.body", "body": b""})


def _get_guest(context: ServerRequestContext[Any]) -> _TrialEndpoints:
    assert context.request is not None
    guest: _TrialEndpoints = context.request.scope["guest"]
    return guest


async def _list_tools(context: ServerRequestContext[Any], _: object) -> mcp_types.ListToolsResult:
    return mcp_types.ListToolsResult(
        tools=[
            mcp_types.Tool(name=tool.name, description=tool.description, input_schema=tool.input_schema)
            for tool in _get_guest(context).world_runner.tools.values()
        ]
    )


async def _call_tool(
    context: ServerRequestContext[Any], params: mcp_types.CallToolRequestParams
) -> mcp_types.CallToolResult:
    meta: Json = dict(params.meta or {})
    entry = Entry(
        agent=meta.get("threadId", MAIN),
        tool=params.name,
        request=params.arguments or {},
        call_id=meta.get("callId"),
    )
    guest = _get_guest(context)
    await guest.world_runner.call(entry)
    result = mcp_types.CallToolResult(
        content=[mcp_types.TextContent(text=as_text(entry.observed))], is_error=entry.outcome != "succeeded"
    )
    if isinstance(guest.proxy, AgentProxy) and not result.is_error:
        # Otherwise Gemini CLI makes this from the text, and then fails on JSON that is no object.
        result.structured_content = {"result": entry.observed}
    return result


@asynccontextmanager
async def serve_loopback() -> AsyncIterator[Loopback]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        loopback = Loopback(listener.getsockname()[1])
        server = EmbeddedServer(
            loopback, interface="asgi3", timeout_keep_alive=600, timeout_graceful_shutdown=1
        )
        async with loopback.worlds.run():
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield loopback
            finally:
                server.should_exit = True
                await serving

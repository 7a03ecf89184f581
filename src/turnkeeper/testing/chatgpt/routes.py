"""The backend's HTTP and websocket routes."""

import asyncio
import contextlib
import json
import subprocess
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

import zstandard
from fastapi import FastAPI, Request, Response, WebSocket, WebSocketDisconnect
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse, StreamingResponse

from turnkeeper.codex.binary import find_codex
from turnkeeper.testing.chatgpt.account import ACCOUNT_ID, Account
from turnkeeper.testing.chatgpt.apps import answer_mcp
from turnkeeper.testing.chatgpt.responses import frame_response, run_step
from turnkeeper.testing.model import SCRIPTED_HEADER, ScriptedModel
from turnkeeper.testing.steps import HttpFault, Json, ModelRequest, completed

T = TypeVar("T")


@dataclass
class Routes:
    model: ScriptedModel
    # When false the websocket is refused, and Codex posts instead.
    websocket: bool = True
    account: Account = field(default_factory=Account)
    # The apps' tools that Codex called, by name.
    app_calls: list[str] = field(default_factory=list)
    # What Codex asked of the web tool.
    web_calls: list[Json] = field(default_factory=list)

    def build_app(self) -> FastAPI:
        app = FastAPI(openapi_url=None, exception_handlers={HttpFault: self._refuse})
        app.post("/oauth/token")(self._renew)
        app.get("/backend-api/wham/accounts/check")(self._list_accounts)
        app.get("/backend-api/wham/config/bundle")(self._list_requirements)
        app.post("/backend-api/ps/mcp")(self._call_apps)
        app.get("/backend-api/codex/models")(self._list_models)
        app.post("/backend-api/codex/alpha/search")(self._search_web)
        app.post("/backend-api/codex/responses")(self._respond_to_post)
        app.websocket("/backend-api/codex/responses")(self._respond_on_websocket)
        return app

    async def _refuse(self, _: HTTPConnection, fault: HttpFault) -> Response:
        return JSONResponse({"error": fault.error}, fault.status, self.account.usage_headers())

    async def _renew(self, request: Request) -> Json:
        token = (await request.json())["refresh_token"]
        return await _run_in_thread(self.account.renew, token)

    async def _list_accounts(self) -> Json:
        account = {
            "id": ACCOUNT_ID,
            "plan_type": self.account.plan,
            "structure": "personal",
            "workspace_backend_origin": "NO_CONSTRAINT",
            "account_routing_override": "NO_CONSTRAINT",
        }
        return {"accounts": [account], "account_ordering": [ACCOUNT_ID], "default_account_id": ACCOUNT_ID}

    async def _list_requirements(self) -> Json:
        policy = {"id": "policy", "name": "Scripted", "contents": self.account.requirements}
        return {"requirements_toml": {"enterprise_managed": [policy]}}

    def _list_models(self) -> Response:
        return Response(_read_bundled_models(), media_type="application/json")

    async def _call_apps(self, request: Request) -> Response:
        message = await request.json()
        if "id" not in message:
            return Response(status_code=202)
        return JSONResponse(answer_mcp(message, self.app_calls))

    async def _search_web(self, request: Request) -> Json:
        self._check_token(request)
        self.web_calls.append(await request.json())
        return {"output": "A web page."}

    async def _respond_to_post(self, request: Request) -> Response:
        body = await request.body()
        if request.headers.get("content-encoding") == "zstd":
            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        events = await _run_in_thread(self._start_response, json.loads(body), request)
        lines = (f"data: {json.dumps(event)}\n\n" async for event in _iterate_in_thread(events))
        headers = {**self.account.usage_headers(), SCRIPTED_HEADER: "true"}
        return StreamingResponse(lines, headers=headers, media_type="text/event-stream")

    async def _respond_on_websocket(self, socket: WebSocket) -> None:
        self._check_token(socket)
        if not self.websocket:
            raise HttpFault(426, {"message": "Post the request instead."})
        await socket.accept()
        with contextlib.suppress(WebSocketDisconnect):
            await _Conversation(socket, self.account, self._start_response).serve()

    def _start_response(self, body: Json, connection: HTTPConnection) -> Iterator[Json]:
        self._check_token(connection)
        # Codex warms each connection up with a request that wants no output.
        if body.get("generate") is False:
            return frame_response([completed(0, 0)])
        self.account.check_limits()
        request = ModelRequest(body, dict(connection.headers))
        return run_step(self.model.next_step(request), request)

    def _check_token(self, connection: HTTPConnection) -> None:
        self.account.check_token(connection.headers.get("authorization", ""))


@dataclass
class _Conversation:
    """One websocket. Codex sends only new input on it, and may interrupt a response."""

    socket: WebSocket
    account: Account
    start_response: Callable[[Json, HTTPConnection], Iterator[Json]]
    # All the input and output up to the end of the latest response.
    history: list[Json] = field(default_factory=list)

    async def serve(self) -> None:
        message = await self.socket.receive_json()
        while True:
            sending = asyncio.create_task(self._send_response(message))
            try:
                message = await self.socket.receive_json()
            finally:
                unfinished = sending.cancel()
            if message["type"] == "response.interrupt":
                identity = message["response_id"]
                await self.socket.send_json({"type": "response.interrupt.accepted", "response_id": identity})
                if unfinished:
                    await self.socket.send_json({"type": "response.completed", "response": {"id": identity}})
                message = await self.socket.receive_json()

    async def _send_response(self, body: Json) -> None:
        earlier = self.history if body.get("previous_response_id") else []
        whole = {**body, "input": earlier + body["input"]}
        self.history = list(whole["input"])
        send = self.socket.send_json
        try:
            events = await _run_in_thread(self.start_response, whole, self.socket)
        except HttpFault as fault:
            headers = self.account.usage_headers()
            await send({"type": "error", "status": fault.status, "error": fault.error, "headers": headers})
            return
        await send(
            {
                "type": "codex.rate_limits",
                "plan_type": self.account.plan,
                "rate_limits": self.account.report_windows(),
            }
        )
        async for event in _iterate_in_thread(events):
            if event["type"] == "response.output_item.done":
                self.history.append(event["item"])
            await send(event)
            if event["type"] in ("response.completed", "response.failed"):
                return
        await self.socket.close()


async def _run_in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Call a function that may block for good, as a step behind a `Gate` does."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

    # A pool's thread would keep Python from exiting.
    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def _iterate_in_thread(events: Iterator[Json]) -> AsyncIterator[Json]:
    while event := await _run_in_thread(lambda: next(events, None)):
        yield event


@cache
def _read_bundled_models() -> bytes:
    with tempfile.TemporaryDirectory() as home:
        command = [str(find_codex(None)), "debug", "models", "--bundled"]
        environment = {"HOME": home, "CODEX_HOME": home}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

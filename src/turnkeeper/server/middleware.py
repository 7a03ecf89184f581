"""What every request passes: a trace id, the token, and the one shape for errors."""

import asyncio
import hmac
import logging
import re
import time

import msgspec
from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnkeeper.api.auth import SERVER
from turnkeeper.api.errors import Problem, TurnkeeperError, is_disk_full, problem
from turnkeeper.ids import new_trace_id
from turnkeeper.server.context import Service
from turnkeeper.store import sign_ins, tokens

log = logging.getLogger(__name__)

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-.*")
_TRACE_ID = re.compile(r"[!-~]{1,128}")


def _trace_id(headers: Headers) -> str:
    if parent := _TRACEPARENT.fullmatch(headers.get("traceparent", "")):
        return parent[1]
    given = headers.get("x-trace-id", "")
    return given if _TRACE_ID.fullmatch(given) else new_trace_id()


def _waits_for_news(scope: Scope) -> bool:
    return scope["method"] == "GET" and "wait" in QueryParams(scope["query_string"])


def _problem_for(error: Exception, trace_id: str) -> Problem:
    if isinstance(error, TurnkeeperError):
        return error.problem
    if is_disk_full(error):
        return problem("store_full", "There is no space left for the data folder.")
    log.error("a request failed", exc_info=error, extra={"trace_id": trace_id})
    return problem("internal_error", f"An unexpected {type(error).__name__}.")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._token_digest = sign_ins.digest(service.rt.settings.token or "")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        service = self._service
        trace_id = scope.setdefault("state", {})["trace_id"] = _trace_id(headers)
        guarded = scope["path"].startswith(("/v1", "/metrics"))
        started = False
        checked_at = time.monotonic()

        async def send_traced(message: Message) -> None:
            nonlocal started, checked_at
            # Neither a stream nor an answer that was waited for may outlive its token.
            if started:
                due = time.monotonic() - checked_at > service.rt.settings.heartbeat
            else:
                due = message["status"] < 400 and _waits_for_news(scope)
            if guarded and due:
                await self._authenticate(scope, headers)
                checked_at = time.monotonic()
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*message["headers"], (b"x-trace-id", trace_id.encode())]
                service.metrics.responses.labels(message["status"]).inc()
            await send(message)

        service.requests += 1
        service.open_requests += 1
        try:
            if guarded:
                await self._authenticate(scope, headers)
            await self._app(scope, receive, send_traced)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not started:
                leaving = problem("server_unreachable", "The server left before it had answered.")
                await self._refusal(leaving)(scope, receive, send_traced)
            raise
        except Exception as error:
            fault = msgspec.structs.replace(_problem_for(error, trace_id), trace_id=trace_id)
            # A stream that has begun is left unfinished, so its reader knows to reconnect.
            if not started:
                await self._refusal(fault)(scope, receive, send_traced)
        finally:
            service.open_requests -= 1

    async def _authenticate(self, scope: Scope, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise TurnkeeperError.of("unauthorized", "This route needs a token.")
        database = self._service.rt.database
        digest = await sign_ins.resolve_digest(database, token)
        ours = hmac.compare_digest(digest, self._token_digest)
        caller = SERVER if ours else await tokens.find_by_digest(database, digest)
        if caller is None:
            raise TurnkeeperError.of("unauthorized", "The token is unknown, or has been revoked.")
        scope["state"] |= {"token_digest": digest, "caller": caller}

    def _refusal(self, fault: Problem) -> Response:
        body = self._service.rt.secret_store.redactor().line(msgspec.json.encode(fault))
        challenge = {"WWW-Authenticate": "Bearer"} if fault.status == 401 else None
        return Response(body, fault.status, challenge, "application/problem+json")

"""FastAPI routes whose bodies and answers are msgspec types, described in the OpenAPI document."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.nesting import MAX_DOCUMENT_DEPTH, is_too_deep
from turnkeeper.api.patterns import explain_validation_error

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

JSON = "application/json"
MAX_BODY_BYTES = 32 << 20


@dataclass(frozen=True)
class Shape:
    method: str
    path: str
    status: int
    body: Any
    # The type of the answer under each media type. `bytes` stands for a stream of any content.
    answers: Mapping[str, Any]
    body_media_type: str


def json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def read_body(request: Request, type: Any, limit: int = MAX_BODY_BYTES) -> Any:
    too_large = TurnkeeperError.of("body_too_large", f"The limit is {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    body = body.removeprefix(b"\xef\xbb\xbf") or bytearray(b"{}")
    try:
        decoded = msgspec.json.decode(body, type=type)
    except RecursionError:
        raise _too_deep("The body") from None
    except UNREADABLE as error:
        raise TurnkeeperError.of("invalid_request", f"The body: {explain_validation_error(error)}") from error
    request.state.body = body
    fields = msgspec.structs.asdict(decoded) if isinstance(decoded, msgspec.Struct) else decoded
    for name, value in fields.items():
        if is_too_deep(value, MAX_DOCUMENT_DEPTH):
            raise _too_deep(f"`{name}`")
    return decoded


def list_named_fields(request: Request) -> list[str]:
    """Return the fields that the body has, which its decoded form cannot tell from their defaults."""
    return list(msgspec.json.decode(request.state.body, type=dict[str, msgspec.Raw]))


async def cancel_on_disconnect(request: Request, work: Awaitable[T]) -> T:
    """Await a request's work, unless its caller leaves first."""
    running = asyncio.ensure_future(work)
    # The body has been read, so the next message says that the caller has gone.
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([running, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        running.cancel()
        await asyncio.wait([running])
    if running.cancelled():
        raise ClientDisconnect
    return running.result()


def _too_deep(subject: str) -> TurnkeeperError:
    return TurnkeeperError.of("invalid_request", f"{subject} is nested more than {MAX_DOCUMENT_DEPTH} deep.")


async def _require_admin(request: Request) -> None:
    # A route that needs no token has no caller.
    caller = getattr(request.state, "caller", None)
    if caller and not caller.admin:
        raise TurnkeeperError.of("forbidden", f"Only an admin may {request.method} {request.url.path}.")


class Router:
    """Registers routes that take and return msgspec types.

    A handler's `body` parameter is decoded from the request, and what it returns is encoded.

    A handler that returns a `Response` names its `media_type`, or the types of its `answers` by media
    type. One that reads the request itself names the media type that it `takes`. A route that needs a
    token is for admins, unless it says `members`.
    """

    def __init__(self, prefix: str = "/v1") -> None:
        self.api = APIRouter(prefix=prefix)
        self.shapes: list[Shape] = []

    def route(
        self,
        method: str,
        path: str,
        status: int = 200,
        media_type: str | None = None,
        *,
        members: bool = False,
        answers: Mapping[str, Any] | None = None,
        takes: str | None = None,
    ) -> Callable[[F], F]:
        def register(handler: F) -> F:
            hints = get_type_hints(handler)
            signature = inspect.signature(handler)
            body_type = hints.get("body")

            async def endpoint(_request: Request, **arguments: Any) -> Response:
                if body_type:
                    arguments["body"] = await read_body(_request, body_type)
                if "request" in signature.parameters:
                    arguments["request"] = _request
                answer = await handler(**arguments)
                if isinstance(answer, Response):
                    return answer
                return Response(status_code=status) if answer is None else json_response(answer, status)

            given = [value for name, value in signature.parameters.items() if name not in ("body", "request")]
            request = inspect.Parameter(
                "_request", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request
            )
            endpoint.__signature__ = inspect.Signature([request, *given])  # type: ignore[attr-defined]
            self.api.add_api_route(
                path,
                endpoint,
                methods=[method],
                status_code=status,
                name=handler.__name__,
                operation_id=handler.__name__,
                description=inspect.getdoc(handler),
                dependencies=[] if members else [Depends(_require_admin)],
                response_class=Response,
            )
            usual = {media_type: bytes} if media_type else {JSON: hints["return"]}
            described = {} if status == 204 else answers or usual
            _, template, _ = compile_path(self.api.prefix + path)
            body = bytes if takes else body_type
            self.shapes.append(Shape(method.lower(), template, status, body, described, takes or JSON))
            return handler

        return register

"""Builds an action's one HTTP request, and sends it once."""

import asyncio
import re
import secrets
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from turnkeeper import __version__
from turnkeeper.actions.environment import require_configured
from turnkeeper.actions.library import Action
from turnkeeper.actions.parameters import validate_parameters
from turnkeeper.actions.templates import fill, fill_headers, fill_route, to_text
from turnkeeper.api.actions import ActionCall, Dispatch

MAX_ANSWER_BYTES = 256 << 10


@dataclass(frozen=True)
class Request:
    action: Action
    dispatch: Dispatch
    base_url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    # What the record must not repeat: the address and the credentials.
    private: list[str] = field(repr=False)
    body: bytes | None


@dataclass
class Exchange:
    """How far a request got. `body` is None unless all of it came."""

    sent: bool = False
    status: int | None = None
    plain_text: bool = False
    body: bytes | None = None
    # In our own words: a library's would name the address.
    fault: str = ""


def prepare(action: Action, call: ActionCall, found: Mapping[str, str]) -> Request:
    """Build the request for a call. `found` has the values of the service's variables."""
    declared = action.declared
    service = action.service
    values = validate_parameters(call.parameters, declared.parameters)
    query = {name: to_text(value) for name, value in fill(declared.query, values).items()}
    path = fill_route(declared.route, values, declared.parameters)
    route = f"{path}?{urlencode(query, quote_via=quote)}" if query else path
    body = None if declared.body is None else msgspec.json.encode(fill(declared.body, values))
    own = fill_headers(declared.headers, values)
    require_configured(service, found)
    headers = {
        "User-Agent": f"turnkeeper/{__version__}",
        "Accept": "application/json",
        "Accept-Encoding": "identity",
        **({"Content-Type": "application/json"} if body else {}),
        **own,
        **{
            name: key.prefix + found[key.env] for name, key in service.credentials.items() if key.env in found
        },
        "Idempotency-Key": call.id,
        **_trace_headers(call.trace_id),
    }
    dispatch = Dispatch(declared.method, route, declared.changes, values)
    lowered = {name.lower(): value for name, value in headers.items()}
    base_url = found[service.base_url_env].rstrip("/")
    private = [*{**found, service.base_url_env: base_url}.values(), urlsplit(base_url).netloc]
    return Request(action, dispatch, base_url, lowered, private, body)


def _trace_headers(trace_id: str | None) -> dict[str, str]:
    headers = {"X-Trace-Id": trace_id} if trace_id else {}
    if re.fullmatch("[0-9a-f]{32}", trace_id or ""):
        headers["traceparent"] = f"00-{trace_id}-{secrets.token_hex(8)}-01"
    return headers


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()


async def send(request: Request) -> Exchange:
    """Send the request on a new connection, so that a failure to connect proves that nothing was sent."""
    import httpx2

    exchange = Exchange()
    timeout = request.action.declared.timeout

    async def trace(step: str, _: Any) -> None:
        exchange.sent |= step.endswith("send_request_headers.started")

    try:
        async with (
            asyncio.timeout(timeout),
            # A bare transport follows no redirect, repeats nothing, takes no proxy and logs no URL.
            httpx2.AsyncHTTPTransport(verify=_certificates()) as transport,
        ):
            response = await transport.handle_async_request(
                httpx2.Request(
                    request.dispatch.method,
                    request.base_url + request.dispatch.route,
                    headers=request.headers,
                    content=request.body,
                    extensions={"trace": trace},
                )
            )
            exchange.status = response.status_code
            body = bytearray()
            exchange.plain_text = response.headers.get("content-type", "").lower().startswith("text/plain")
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    exchange.fault = f"its answer is over {MAX_ANSWER_BYTES >> 10} KiB"
                    return exchange
            exchange.body = bytes(body)
    except TimeoutError:
        exchange.fault = f"no {'whole answer' if exchange.sent else 'connection'} came in {timeout:g} seconds"
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        exchange.fault = "the connection broke" if exchange.sent else _explain_connect_error(error)
    return exchange


def _explain_connect_error(error: BaseException | None) -> str:
    while error:
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({error.reason})"
        error = error.__cause__ or error.__context__
    return "no connection could be made"

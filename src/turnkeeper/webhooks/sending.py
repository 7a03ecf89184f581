"""One attempt to deliver a message, signed as Standard Webhooks describes."""

import asyncio
import base64
import hmac
import secrets
import ssl
import time
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from turnkeeper import __version__
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import escape_controls, shorten
from turnkeeper.webhooks.store import Destination, Message

if TYPE_CHECKING:
    # It is slow to import, and most servers have no webhook.
    import httpx2

TIMEOUT_SECONDS = 15
SECRET_PREFIX = "whsec_"
# An answer is read only so that its connection can be used again.
MAX_ANSWER_BYTES = 64 << 10
MAX_TRUNCATED_TEXT = 1000
MAX_TRUNCATED_ITEMS = 10


class Failure(NamedTuple):
    reason: str
    status: int | None = None
    retry_after: float = 0


def check_url(url: str) -> None:
    """Refuse a URL that could never be posted to. It may hold a password, so the error does not repeat it."""
    import httpx2

    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.port != 0 and httpx2.URL(url).host
    except (httpx2.InvalidURL, ValueError):
        is_usable = False
    if not is_usable or " " in url:
        raise TurnkeeperError.of("invalid_request", "`url` is not an http or https URL with a host.")


def make_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def sign(secret: str, message_id: str, timestamp: int, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def open_client() -> "httpx2.AsyncClient":
    """Make a client that follows no redirect, and that no variable of the server's sends to a proxy."""
    import httpx2

    # No cap on connections, or dead receivers could use them up.
    limits = httpx2.Limits(max_connections=None)
    transport = httpx2.AsyncHTTPTransport(verify=ssl.create_default_context(), limits=limits)
    headers = {"User-Agent": f"turnkeeper/{__version__}", "Content-Type": "application/json"}
    return httpx2.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False)


async def send(client: "httpx2.AsyncClient", destination: Destination, message: Message) -> Failure | None:
    """Post a message. One that is too large for the receiver would block the rest, so it is cut down."""
    failure = await _post(client, destination, message.id, message.body)
    if failure and failure.status == 413:
        return await _post(client, destination, message.id, _truncate(message.body))
    return failure


async def _post(
    client: "httpx2.AsyncClient", destination: Destination, message_id: str, body: bytes
) -> Failure | None:
    import httpx2

    now = int(time.time())
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(now),
        "webhook-signature": sign(destination.secret, message_id, now, body),
    }
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", destination.url, content=body, headers=headers) as answer,
        ):
            async for _ in answer.aiter_raw():
                if answer.num_bytes_downloaded > MAX_ANSWER_BYTES:
                    break
    except TimeoutError:
        return Failure(f"No answer within {TIMEOUT_SECONDS} seconds.")
    except (httpx2.HTTPError, OSError, UnicodeError) as error:
        # A receiver's own bytes can be in it, and PostgreSQL takes no NUL.
        return Failure(shorten(f"{type(error).__name__}: {escape_controls(str(error))}", 300))
    if answer.is_success:
        return None
    wait = answer.headers.get("retry-after", "")
    retry_after = float(wait) if wait.isdecimal() else 0
    return Failure(f"The receiver answered {answer.status_code}.", answer.status_code, retry_after)


def _truncate(body: bytes) -> bytes:
    return msgspec.json.encode(_cut(msgspec.json.decode(body)) | {"truncated": True})


def _cut(value: Any) -> Any:
    match value:
        case str():
            return shorten(value, MAX_TRUNCATED_TEXT)
        case list():
            return list(map(_cut, value[:MAX_TRUNCATED_ITEMS]))
        case dict():
            return {name: _cut(item) for name, item in value.items()}
    return value

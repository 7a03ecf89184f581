"""A call to the API as data, so that each is written once for both clients."""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import update_wrapper
from pathlib import Path
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload
from urllib.parse import quote, urlencode

import msgspec

from turnkeeper.api.errors import Problem, TurnkeeperError

P = ParamSpec("P")
T = TypeVar("T")
# An answer's headers, by their names in lower case.
Headers = Mapping[str, str]

# How long an answer may take. A stream's heartbeats come more often.
TIMEOUT = 120.0


def route(*segments: str, **query: Any) -> str:
    """Build an API path from its segments and query, escaping each."""
    for segment in segments:
        if not segment or "/" in segment or not segment.strip("."):
            detail = f"{segment!r} is not a name or an id: one has no `/`, and is more than dots."
            raise TurnkeeperError.of("invalid_request", detail)
    given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments) + (given and f"?{given}")


def new_key() -> str:
    return os.urandom(16).hex()


def _require_writable(file: Path) -> None:
    """Refuse before the request, since a server may take long to make the file."""
    folder = file.parent
    # The file is renamed into place, which would replace a device or a FIFO.
    is_other = os.path.exists(file) and not os.path.isfile(file)
    if is_other or not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        detail = (
            f"Nothing can be saved as {file}: name a regular file in a folder that exists and can be written."
        )
        raise TurnkeeperError.of("invalid_request", detail)


class FileBody:
    """A file to send, which must keep the size that the request declares."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise self._unsendable("It is missing, or is not a regular file")
        self.size = path.stat().st_size
        if not self.size:
            # The headers alone would be the whole request, and files in /proc only claim to be empty.
            list(self)

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                left = self.size
                while True:
                    wanted = min(left, 1 << 20)
                    chunk = file.read(wanted)
                    left -= wanted
                    # Before the last chunk, with which the server would take the file for whole.
                    if len(chunk) < wanted or (not left and file.read(1)):
                        raise self._unsendable("Its size changed while it was being read")
                    yield chunk
                    if not left:
                        return
        except OSError as error:
            raise self._unsendable(str(error.strerror)) from error

    def _unsendable(self, reason: str) -> TurnkeeperError:
        return TurnkeeperError.of("invalid_request", f"{self._path} cannot be sent: {reason}.")


class Call(Generic[T]):
    """One request to the API.

    `answer` is the type to decode; `bytes` takes the body as it is, as does a `body` of bytes.

    A `body` that is a path is streamed from that file, and an answer is streamed to `save_as`. Once it
    is saved, `then` is given its headers, and makes the call whose answer is the result.
    """

    def __init__(
        self,
        method: str,
        target: str,
        answer: type[T],
        body: Any = None,
        *,
        key: str | None = None,
        timeout: float | None = TIMEOUT,
        save_as: Path | None = None,
        then: "Callable[[Headers], Call[T]] | None" = None,
    ) -> None:
        if save_as:
            _require_writable(save_as)
        self.method = method
        self.target = target
        self.answer = answer
        self.timeout = timeout
        self.then = then
        self.save_as = save_as
        # If set, it takes a successful answer's body as it comes.
        self.on_chunk: Callable[[bytes], None] | None = None
        raw = isinstance(body, bytes | Path)
        self.headers = {"Content-Type": "application/octet-stream" if raw else "application/json"}
        if isinstance(body, Path):
            body = FileBody(body)
            self.headers["Content-Length"] = str(body.size)
        try:
            self.body: bytes | FileBody | None = body if body is None or raw else msgspec.json.encode(body)
        except UnicodeEncodeError as error:
            raise TurnkeeperError.of("invalid_request", f"Some text is not valid Unicode: {error}") from error
        if key is not None:
            self.headers["Idempotency-Key"] = quote(key, safe="!#$&'()*+,/:;=?@[]")
        # Whether it is harmless to send it again when its answer was lost.
        self.repeatable = method == "GET" or key is not None

    def result(self, status: int, headers: Headers, body: bytes) -> "T | Call[T]":
        """Return the decoded answer, or the call that follows this one."""
        if status >= 300:
            raise decode_error(status, body)
        if self.then:
            return self.then(headers)
        return (
            cast(T, body) if self.answer is bytes else msgspec.json.decode(body or b"null", type=self.answer)
        )


def decode_error(status: int, body: bytes) -> TurnkeeperError:
    try:
        return TurnkeeperError(msgspec.json.decode(body, type=Problem))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return TurnkeeperError.of("server_unreachable", f"Something other than Turnkeeper answered {status}.")


class Blocking:
    def perform(self, call: Call[T]) -> T:
        raise NotImplementedError


class Awaiting:
    async def perform(self, call: Call[T]) -> T:
        raise NotImplementedError


class operation(Generic[P, T]):
    """Turns a method that describes a call into one that makes it, awaited on an `AsyncClient`."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Awaitable[T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self._describe

        def perform(self_: Any, /, *args: P.args, **kwargs: P.kwargs) -> Any:
            return self_.perform(self._describe(self_, *args, **kwargs))

        return MethodType(update_wrapper(perform, self._describe), client)

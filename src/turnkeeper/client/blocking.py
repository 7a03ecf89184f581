"""The synchronous client. It is built on `http.client` because the CLI has to start quickly."""

import http.client
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import reduce
from typing import TypeVar, Unpack
from urllib.parse import urlsplit

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event, advance_turn
from turnkeeper.api.sessions import Input, Turn
from turnkeeper.client.api import Api
from turnkeeper.client.calls import TIMEOUT, Blocking, Call, FileBody, decode_error, route
from turnkeeper.client.endpoint import Retries
from turnkeeper.client.operations.sessions import TurnOptions
from turnkeeper.client.streams import Stream

T = TypeVar("T")

_FAULTS = (OSError, http.client.HTTPException, TurnkeeperError)


def _receive_body(response: http.client.HTTPResponse, call: Call[T]) -> bytes:
    if call.on_chunk and response.status == 200:
        while chunk := response.read1(1 << 20):
            call.on_chunk(chunk)
        return b""
    if call.save_as is None or response.status != 200:
        return response.read()
    from turnkeeper.client.downloads import saving

    with saving(call.save_as) as write:
        while chunk := response.read(1 << 20):
            write(chunk)
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
    return b""


class Client(Api, Blocking):
    """The synchronous client. It holds no connection between calls, so it can be shared among threads."""

    def run(self, session: str, input: Input, **turn: Unpack[TurnOptions]) -> Turn:
        """Send a turn and wait for its end. Look at `status`: a failed turn is not an exception."""
        return self.wait(self.send(session, input, **turn))

    def wait(self, turn: Turn) -> Turn:
        """Return a turn once it has ended."""
        # Asking for the turn afterwards would start a server again, if `stop` is what ended it.
        return reduce(advance_turn, self.follow(turn), turn)

    def follow(self, turn: Turn) -> Iterator[Event]:
        """Yield one turn's events, from its first to `turn.ended`."""
        return (event for _, event in self.read(Stream.of_turn(turn)))

    def events(self, session: str, *, after: int = 0, follow: bool = True) -> Iterator[Event]:
        """Yield each event once and in order, through any number of lost connections."""
        return (
            event for _, event in self.read(Stream("sessions", session, "events", after=after, follow=follow))
        )

    def feed(self, *, after: int = 0, follow: bool = True) -> Iterator[tuple[int, Event]]:
        """Yield the turn and approval events of all sessions, each with the position to resume after."""
        return self.read(Stream("events", after=after, follow=follow))

    def stop_server(self) -> bool:
        """Interrupt all turns and leave no process. False if there was nothing to stop."""
        local = self.endpoint.local
        # A server that crashed has left its Codex processes, which a new one adopts and then ends.
        if local and local.holder() is None and not any(local.settings.homes.glob("*")):
            return False
        self._end_server("stop")
        return True

    def restart_server(self) -> None:
        """Restart the server. Running turns go on."""
        local = self.endpoint.local
        if local is None or local.holder() is not None:
            self._end_server("restart")
        self.perform(Call("GET", "/healthz", bytes))

    def dismiss_server(self) -> bool:
        """Have a server that a command started exit, unless someone else needs it. True if it did."""
        incarnation = self._find_incarnation()
        leaving = self.perform(Call("POST", route("server", "dismiss"), dict[str, bool]))["leaving"]
        if leaving:
            self._wait_for_exit(incarnation)
        return leaving

    def _end_server(self, how: str) -> None:
        incarnation = self._find_incarnation()
        self.perform(Call("POST", route("server", how), type(None)))
        self._wait_for_exit(incarnation)

    def _find_incarnation(self) -> str | None:
        self.endpoint.locate(waiting=False)
        return self.endpoint.local.incarnation() if self.endpoint.local else None

    def _wait_for_exit(self, incarnation: str | None) -> None:
        local = self.endpoint.local
        while local and incarnation and (local.incarnation() or "").startswith(incarnation):
            time.sleep(0.01)

    def perform(self, call: Call[T]) -> T:
        retries = Retries(self.endpoint)
        while True:
            connected = False
            try:
                with closing(self._connect(retries, call.timeout)) as connection:
                    connected = True
                    response = self._request(connection, call.method, call.target, call.body, call.headers)
                    headers = {name.lower(): value for name, value in response.getheaders()}
                    result = call.result(response.status, headers, _receive_body(response, call))
                retries.heard()
                break
            except _FAULTS as error:
                time.sleep(retries.delay_after(error, repeatable=call.repeatable or not connected))
        return self.perform(result) if isinstance(result, Call) else result

    def read(self, stream: Stream) -> Iterator[tuple[int, Event]]:
        retries = Retries(self.endpoint)
        while not stream.done:
            try:
                with closing(self._connect(retries, TIMEOUT)) as connection:
                    response = self._request(connection, "GET", stream.reopen(), None, {})
                    if response.status != 200:
                        raise decode_error(response.status, response.read())
                    retries.heard()
                    while not stream.done and (chunk := response.read1(1 << 20)):
                        yield from stream.feed(chunk)
                stream.ended()
            except _FAULTS as error:
                time.sleep(retries.delay_after(error))

    def _connect(self, retries: Retries, timeout: float | None) -> http.client.HTTPConnection:
        self.endpoint.locate(waiting=retries.waiting)
        url = urlsplit(self.endpoint.url)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.netloc, timeout=timeout)
        connection.connect()
        return connection

    def _request(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        target: str,
        body: bytes | FileBody | None,
        headers: dict[str, str],
    ) -> http.client.HTTPResponse:
        # A server that refuses a large body may hang up before it is all sent; its answer says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(
                method, urlsplit(self.endpoint.url).path + target, body, self.endpoint.headers | headers
            )
        return connection.getresponse()

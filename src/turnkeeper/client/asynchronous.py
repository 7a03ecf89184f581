"""The asynchronous client. `Client` documents the methods."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import cached_property
from typing import Self, TypeVar, Unpack

import httpx2

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import Event, advance_turn
from turnkeeper.api.sessions import Input, Turn
from turnkeeper.client.api import Api
from turnkeeper.client.calls import TIMEOUT, Awaiting, Call, FileBody, decode_error
from turnkeeper.client.downloads import saving
from turnkeeper.client.endpoint import Retries
from turnkeeper.client.operations.sessions import TurnOptions
from turnkeeper.client.streams import Stream

T = TypeVar("T")

_FAULTS = (httpx2.TransportError, ConnectionError, TurnkeeperError)


async def _stream_file(file: FileBody) -> AsyncIterator[bytes]:
    for chunk in file:
        yield chunk


async def _receive_body(response: httpx2.Response, call: Call[T]) -> bytes:
    if call.on_chunk and response.status_code == 200:
        async for chunk in response.aiter_bytes():
            call.on_chunk(chunk)
        return b""
    if call.save_as is None or response.status_code != 200:
        return await response.aread()
    with saving(call.save_as) as write:
        async for chunk in response.aiter_bytes():
            write(chunk)
    return b""


class AsyncClient(Api, Awaiting):
    """The asynchronous client. Use it as `async with AsyncClient() as client`, or call `aclose`."""

    async def run(self, session: str, input: Input, **turn: Unpack[TurnOptions]) -> Turn:
        return await self.wait(await self.send(session, input, **turn))

    async def wait(self, turn: Turn) -> Turn:
        async for event in self.follow(turn):
            turn = advance_turn(turn, event)
        return turn

    def follow(self, turn: Turn) -> AsyncIterator[Event]:
        return self._events(Stream.of_turn(turn))

    def events(self, session: str, *, after: int = 0, follow: bool = True) -> AsyncIterator[Event]:
        return self._events(Stream("sessions", session, "events", after=after, follow=follow))

    def feed(self, *, after: int = 0, follow: bool = True) -> AsyncIterator[tuple[int, Event]]:
        return self.read(Stream("events", after=after, follow=follow))

    async def perform(self, call: Call[T]) -> T:
        retries = Retries(self.endpoint)
        while True:
            try:
                async with self._http.stream(
                    call.method,
                    await self._url(retries) + call.target,
                    content=_stream_file(call.body) if isinstance(call.body, FileBody) else call.body,
                    headers=self.endpoint.headers | call.headers,
                    timeout=call.timeout,
                ) as response:
                    body = await _receive_body(response, call)
                    result = call.result(response.status_code, response.headers, body)
                retries.heard()
                break
            except _FAULTS as error:
                unsent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
                await asyncio.sleep(retries.delay_after(error, repeatable=call.repeatable or unsent))
        return await self.perform(result) if isinstance(result, Call) else result

    async def read(self, stream: Stream) -> AsyncGenerator[tuple[int, Event]]:
        retries = Retries(self.endpoint)
        while not stream.done:
            try:
                url = await self._url(retries) + stream.reopen()
                async with self._http.stream("GET", url, headers=self.endpoint.headers) as response:
                    if response.status_code != 200:
                        raise decode_error(response.status_code, await response.aread())
                    retries.heard()
                    async for chunk in response.aiter_bytes():
                        for entry in stream.feed(chunk):
                            yield entry
                        if stream.done:
                            break
                stream.ended()
            except _FAULTS as error:
                await asyncio.sleep(retries.delay_after(error))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        # Its own transport, so no proxy. No cap on connections: each followed session holds one.
        transport = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None))
        return httpx2.AsyncClient(transport=transport, timeout=TIMEOUT)

    async def _url(self, retries: Retries) -> str:
        if self.endpoint.local:
            await asyncio.to_thread(self.endpoint.locate, waiting=retries.waiting)
        return self.endpoint.url

    async def _events(self, stream: Stream) -> AsyncIterator[Event]:
        async with aclosing(self.read(stream)) as entries:
            async for _, event in entries:
                yield event

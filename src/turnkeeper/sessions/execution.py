"""Runs a caller's command in a session's sandbox: the one that runs, or else a new one like it."""

import asyncio
import codecs
import contextlib
import functools
import math
import shlex
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from pathlib import Path

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.execution import ExecOutput, NewExec
from turnkeeper.api.options import Options
from turnkeeper.codex.exec_command import stream_command
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.formatting import shorten
from turnkeeper.journal import decisions as d
from turnkeeper.redaction import REDACTED, Redactor
from turnkeeper.runtime.context import Runtime
from turnkeeper.runtime.git_sync import sync_git_or_warn
from turnkeeper.runtime.leases import hold_session
from turnkeeper.sandbox.commands import run_inside
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import in_thread

OnOutput = Callable[[ExecOutput], Awaitable[None]]

_POLL_SECONDS = 0.05
_MAX_SHOWN = 1000
_IN_A_CLUSTER = "Ask a turn to run it, or get the files with `turnkeeper bundle` and run it on your machine."


async def execute(rt: Runtime, session: StoredSession, new: NewExec, on_output: OnOutput) -> int:
    """Run a command, and return its exit code. Cancelling this ends the command."""
    if rt.settings.temporal:
        detail = "A cluster's session lives on a worker, where `exec` cannot reach it."
        raise TurnkeeperError.of("invalid_request", detail, hint=_IN_A_CLUSTER)
    options = await rt.secret_store.options(session)
    launch = plan_launch(rt.settings, session.id, Path(session.workspace), options, needs_model=False)
    async with contextlib.AsyncExitStack() as stack:
        sandbox = await _find_or_hold(rt, session.id, launch, stack)
        redactor = rt.secret_store.redactor(options, await _load_options_in_use(rt, session.id))
        shown = shorten(redactor.text(shlex.join(new.command)), _MAX_SHOWN)
        began = await rt.journal.record(session.id, d.notice("exec", f"The user ran: {shown}"), d.KeptAwake())
        relay = _Relay(redactor, on_output)
        if sandbox:
            start = functools.partial(run_inside, sandbox)
        else:
            start = functools.partial(
                stream_command, rt.settings.homes, launch.allowing(began.state.granted_hosts)
            )
        run = functools.partial(
            start,
            new.command,
            timeout=new.timeout or math.inf,
            on_output=relay.write,
            on_poll=lambda _: relay.check(),
        )
        stack.push_async_callback(_sync_git, rt, session.id)
        exit_code = await _run_in_thread(rt, session.id, run, relay)
        await relay.flush()
    if exit_code is None:
        raise TurnkeeperError.of("command_timeout", f"The command ran for over {new.timeout:g} seconds.")
    if sandbox and exit_code and not sandbox.list_processes():
        raise await _explain_ending(rt, session.id, began.state.seq)
    return exit_code


async def _load_options_in_use(rt: Runtime, session_id: str) -> Options:
    return await rt.secret_store.load_options(await rt.journal.state(session_id), in_use=True)


async def _find_or_hold(
    rt: Runtime, session_id: str, launch: Launch, stack: contextlib.AsyncExitStack
) -> Sandbox | None:
    """Return the sandbox that runs, or keep one from starting: two would not see each other's changes."""
    deadline = time.monotonic() + rt.settings.request_timeout
    while True:
        state = await rt.journal.state(session_id)
        process = state.agent.process
        sandbox = Home(rt.settings.homes / process.home).sandbox if process else None
        if sandbox and sandbox.list_processes():
            return sandbox
        if not launch.sandbox.bubblewrap:
            return None
        # Otherwise its sandbox is starting or stopping.
        if not (process or state.current_turn_id) or time.monotonic() > deadline:
            await stack.enter_async_context(hold_session(rt, session_id, "`turnkeeper exec`"))
            return None
        await asyncio.sleep(_POLL_SECONDS)


async def _run_in_thread(
    rt: Runtime, session_id: str, run: Callable[[], int | None], relay: "_Relay"
) -> int | None:
    # Not a shared thread, since a command can run for days.
    executor = futures.ThreadPoolExecutor(1, "exec")
    running = asyncio.wrap_future(executor.submit(run))
    executor.shutdown(wait=False)
    try:
        while not (await asyncio.wait([running], timeout=rt.settings.sleep_after / 3))[0]:
            await rt.journal.record(session_id, d.KeptAwake())
        return running.result()
    finally:
        relay.close()
        await asyncio.gather(running, return_exceptions=True)


async def _sync_git(rt: Runtime, session_id: str) -> None:
    """Bring the command's commits out, unless a turn will as it ends."""
    if (await rt.journal.state(session_id)).turn is None and (
        notices := await in_thread(sync_git_or_warn, rt.settings, session_id)
    ):
        await rt.journal.record(session_id, *notices)


async def _explain_ending(rt: Runtime, session_id: str, after_seq: int) -> TurnkeeperError:
    async for event in rt.journal.events(session_id, after_seq):
        if isinstance(notice := event.payload, p.Notice) and notice.code == "resource_limit":
            return TurnkeeperError.of(notice.code, notice.message)
    detail = "The session's sandbox was stopped while the command ran."
    return TurnkeeperError.of("sandbox_unavailable", detail, hint="Run the command again.")


class _CallerGone(Exception):
    pass


class _Relay:
    """Takes output from the command's thread to the caller, redacted, and no faster than it is read."""

    def __init__(self, redactor: Redactor, on_output: OnOutput) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_output = on_output
        self._closed = threading.Event()
        self._streams = {1: ByteRedactor(redactor), 2: ByteRedactor(redactor)}

    def write(self, descriptor: int, chunk: bytes) -> None:
        data = self._streams[descriptor].feed(chunk)
        sending = asyncio.run_coroutine_threadsafe(self._send(descriptor, data), self._loop)
        try:
            while not futures.wait([sending], _POLL_SECONDS).done:
                self.check()
            sending.result()
        finally:
            sending.cancel()

    def check(self) -> None:
        if self._closed.is_set():
            raise _CallerGone

    def close(self) -> None:
        self._closed.set()

    async def flush(self) -> None:
        for descriptor, stream in self._streams.items():
            await self._send(descriptor, stream.feed(b"", final=True))

    async def _send(self, descriptor: int, data: bytes) -> None:
        if data:
            await self._on_output(ExecOutput("stdout" if descriptor == 1 else "stderr", data))


class ByteRedactor:
    """Redacts a stream of bytes, which need not be text, even where a secret spans two chunks."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""

    def feed(self, chunk: bytes, *, final: bool = False) -> bytes:
        text = self._held + self._decoder.decode(chunk, final)
        # Each byte that is not UTF-8 becomes one "?", so positions agree.
        plain = text.encode(errors="replace").decode()
        cut = len(text) if final else self._redactor.unfinished_from(plain)
        spans = self._redactor.spans(plain)
        cut = min([cut, *(start for start, end in spans if end > cut)])
        edges = [0, *(edge for span in spans if span[1] <= cut for edge in span), cut]
        self._held = text[cut:]
        kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        return REDACTED.join(kept).encode(errors="surrogateescape")

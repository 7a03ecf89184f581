"""`--ephemeral`: the work that a command starts ends with it, and so do its processes."""

import contextlib
import functools
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import click

from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.sessions import Turn
from turnkeeper.api.tasks import Task
from turnkeeper.cli.output import note
from turnkeeper.client import Client

T = TypeVar("T")

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Signalled(BaseException):
    pass


class Work:
    """Remembers what a command has started."""

    def __init__(self, is_ephemeral: bool) -> None:
        self.is_ephemeral = is_ephemeral
        self.turns: list[Turn] = []
        self.tasks: list[Task] = []
        # Prints the report of a command that a signal has cut short.
        self.report_tasks: Callable[[list[Task]], None] = lambda _: None
        self.signal: int | None = None
        self.is_cut_short = False
        self._may_raise = True

    def start_turn(self, send: Callable[[], Turn]) -> Turn:
        return self._start(lambda: [send()], self.turns)[0]

    def start_tasks(self, create: Callable[[], list[Task]]) -> list[Task]:
        return self._start(create, self.tasks)

    def _start(self, request: Callable[[], list[T]], started: list[T]) -> list[T]:
        """Send a request, and defer signals until its answer has said what there is to end."""
        self._may_raise = False
        answer = request()
        started.extend(answer)
        self._may_raise = True
        if self.signal:
            raise _Signalled
        return answer

    def run_until_signal(self, body: Callable[[], int]) -> int:
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        try:
            return body()
        except _Signalled:
            assert self.signal
            self.is_cut_short = True
            return 128 + self.signal
        finally:
            self._may_raise = False

    def _on_signal(self, number: int, _: object) -> None:
        # CI sends a second soon after the first, which must not cut the clean-up short.
        is_first = self.signal is None
        self.signal = self.signal or number
        if is_first and self._may_raise:
            raise _Signalled


def ephemeral_option(command: Callable[..., int]) -> Callable[..., int]:
    """Add the flag, and pass the command a `work` to start things through."""

    @click.option(
        "--ephemeral", is_flag=True, help="For CI: end the work with this command, and leave no process."
    )
    @functools.wraps(command)
    def wrapper(ephemeral: bool, **arguments: Any) -> int:
        work = Work(ephemeral)
        if not ephemeral:
            return command(work=work, **arguments)
        if arguments["detach"]:
            raise click.UsageError("--ephemeral contradicts --detach.")
        try:
            return work.run_until_signal(lambda: command(work=work, **arguments))
        finally:
            _end(work)

    return wrapper


def _end(work: Work) -> None:
    client = Client()
    local = client.endpoint.local
    started_any = bool(work.turns or work.tasks)
    # After a crash, a new server must adopt the work in order to end it.
    if local and local.holder() is None and (local.settings.stop_marker.exists() or not started_any):
        return
    # The last first, or a queued task would take the place of one that was cancelled.
    ended: list[Task] = []
    for task in reversed(work.tasks):
        with suppress_codes("task_not_found"):
            ended.append(client.cancel_task(task.id))
    for session in {attempt.session_id for task in ended for attempt in task.attempts}:
        _put_to_sleep(client, session)
    for turn in work.turns:
        with suppress_codes("session_not_found"):
            client.interrupt(turn.session_id, turn.id)
            client.wait(turn)
        _put_to_sleep(client, turn.session_id)
    if local:
        with suppress_codes("forbidden"):
            client.dismiss_server()
    if work.is_cut_short and started_any:
        # After SIGHUP there is no terminal.
        with contextlib.suppress(OSError):
            if ended:
                work.report_tasks(ended[::-1])
            note("The work was ended. Its files and its history are kept.")


def _put_to_sleep(client: Client, session: str) -> None:
    """End a session's agent and its background commands, unless someone else's turn needs them."""
    with suppress_codes("session_not_found", "session_busy"):
        client.sleep(session)

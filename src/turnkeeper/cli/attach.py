"""Stays with a turn until it ends: shows it, answers its approvals, and interrupts it on Ctrl-C."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.sessions import Session, Turn
from turnkeeper.cli.approvals import ask, has_terminal, is_pending
from turnkeeper.cli.names import find_name
from turnkeeper.cli.output import note, print_json, report
from turnkeeper.cli.render.screens import open_screen
from turnkeeper.cli.render.transcript import Transcript
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import ANSWER_HEADING, escape_controls

F = TypeVar("F", bound=Callable[..., Any])

_START_SECONDS = 10
_POLL_SECONDS = 0.03


def detach_option(command: F) -> F:
    return click.option("--detach", is_flag=True, help="Return once the turn is stored.")(command)


def to_exit_code(ending: p.TurnEnded) -> int:
    if ending.status == "completed":
        return 0
    return ending.error.exit_code if ending.error else 1


def note_start(client: Client, session: Session) -> None:
    """Print the notices that a sleeping session's agent starts with. Most are given only once."""
    after = session.seq
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        for event in client.events(session.id, after=after, follow=False):
            after = event.seq
            match payload := event.payload:
                case p.Notice():
                    note(payload.message)
                    if payload.code in ("waiting", "setup"):
                        return
                case p.TurnEnded() | p.LimitReached():
                    return
                case p.SessionWoke():
                    # One more look, for the notices that come just after.
                    deadline = min(deadline, time.monotonic() + _POLL_SECONDS)


def follow_turn(
    client: Client, turn: Turn, *, detach: bool, as_json: bool, steered: str | None = None
) -> int:
    """Show a turn until it ends, and return the exit code. `steered` is a prompt that may have joined one."""
    if detach:
        report(turn, turn.id, as_json=as_json)
        if not as_json:
            note(f"Follow it with: turnkeeper watch {find_name(client, turn.session_id)}")
        return 0
    on_one_terminal = sys.stdout.isatty() and sys.stderr.isatty()
    with open_screen(sys.stderr) as screen:
        attached = _TurnFollower(
            client, turn, Transcript(screen, prompts=False, final_message=on_one_terminal), as_json
        )
        try:
            ending = attached.follow()
        except (KeyboardInterrupt, click.Abort):
            screen.line("Interrupting. Press Ctrl-C again to leave without waiting.", "yellow")
            client.interrupt(turn.session_id, turn.id)
            attached.interrupted = True
            ending = attached.follow()
    if ending.status != "completed":
        return to_exit_code(ending)
    if steered is not None and steered in attached.dropped:
        own = client.turn(turn.session_id, attached.dropped[steered])
        return follow_turn(client, own, detach=False, as_json=as_json)
    # An answer that came after the turn's end has started another.
    if attached.asked:
        (latest,) = client.turns(turn.session_id, limit=1).items
        if latest.id != turn.id and latest.input.startswith(ANSWER_HEADING):
            return follow_turn(client, latest, detach=False, as_json=as_json)
    if not as_json and not on_one_terminal:
        # A program gets the reply as it is.
        reply = ending.reply or ""
        print(escape_controls(reply) if sys.stdout.isatty() else reply)
    return 0


class _TurnFollower:
    def __init__(self, client: Client, turn: Turn, transcript: Transcript, as_json: bool) -> None:
        self._client = client
        self._turn = turn
        self._transcript = transcript
        self._as_json = as_json
        self._seen = 0
        self.interrupted = False
        self.asked = False
        self._steers: dict[str, str] = {}
        # Steers that became turns of their own: the id, by text.
        self.dropped: dict[str, str] = {}

    def follow(self) -> p.TurnEnded:
        """Handle the turn's events, and return the data of `turn.ended`."""
        for event in self._client.follow(self._turn):
            if event.seq > self._seen:
                self._seen = event.seq
                self._handle(event)
        return msgspec.convert(event.data, p.TurnEnded)

    def _handle(self, event: Event) -> None:
        approval = None
        if event.type.startswith(("approval.", "steer.")):
            match payload := event.payload:
                case p.ApprovalRequested(needs_person=True) if not self.interrupted:
                    approval = payload
                case p.SteerAccepted():
                    self._steers[payload.id] = payload.input
                case p.SteerDropped(queued=True):
                    self.dropped[self._steers[payload.id]] = payload.id
        if self._as_json:
            print_json(event)
        if not self._as_json or (approval and has_terminal()):
            self._transcript.show(event)
        # It may have been answered long ago, if we joined a turn that was running.
        if not approval or not is_pending(self._client, approval):
            return
        if has_terminal():
            self.asked = True
            with self._transcript.screen.paused():
                ask(self._client, approval)
            return
        note("Denied: there is no terminal to ask. Use --detach and `turnkeeper approve`.")
        with contextlib.suppress(TurnkeeperError):
            self._client.deny(event.session_id, approval.id, by="run without a terminal")

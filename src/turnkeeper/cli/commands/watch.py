import contextlib
import sys

import click

from turnkeeper.api import payloads as p
from turnkeeper.cli.output import json_option, print_json, report, shorten_to_line
from turnkeeper.cli.render.screens import open_screen
from turnkeeper.cli.render.transcript import Transcript
from turnkeeper.client import Client


@click.command("watch")
@click.argument("session", required=False)
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="SEQ", help="Begin after this event.")
@click.option("-f", "--follow", is_flag=True, help="Go on waiting when the session has nothing left to run.")
@json_option
def command(session: str | None, after: int, follow: bool, as_json: bool) -> None:
    """Show a session's events until its turns have ended, or follow all sessions.

    Ctrl-C leaves the turns running.
    """
    with contextlib.suppress(KeyboardInterrupt):
        if session is None:
            _watch_all(Client(), after, as_json)
        else:
            _watch(Client(), session, after, follow, as_json)


def _watch(client: Client, name: str, after: int, follow: bool, as_json: bool) -> None:
    session = client.session(name)
    busy = follow or bool(session.running_turn or session.queued_turns)
    with open_screen(sys.stdout) as screen:
        show = print_json if as_json else Transcript(screen).show
        for event in client.events(session.id, after=after, follow=busy):
            show(event)
            after = event.seq
            if not follow and event.type == "turn.ended" and event.seq > session.seq:
                session = client.session(session.id)
                if not (session.running_turn or session.queued_turns):
                    break
        for event in client.events(session.id, after=after, follow=False) if after < session.seq else ():
            show(event)


def _summarize(payload: p.Payload) -> str:
    match payload:
        case p.TurnQueued():
            return payload.input or ""
        case p.TurnEnded():
            return payload.status
        case p.ApprovalRequested():
            return payload.summary
        case p.ApprovalResolved():
            return payload.decision or ""
    return ""


def _watch_all(client: Client, after: int, as_json: bool) -> None:
    for _, event in client.feed(after=after):
        gist = _summarize(event.payload)
        report(
            event,
            f"{event.time}  {event.session_id}  {event.type:<18}  {shorten_to_line(gist)}",
            as_json=as_json,
        )

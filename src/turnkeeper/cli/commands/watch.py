import contextlib
import sys
from collections.abc import Iterator
from functools import cache, partial

import click

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event, select_payloads
from turnkeeper.api.sessions import Session
from turnkeeper.cli.attach import to_exit_code
from turnkeeper.cli.names import find_name
from turnkeeper.cli.output import json_option, print_json, report, shorten_to_line
from turnkeeper.cli.render.screens import open_screen
from turnkeeper.cli.render.transcript import Transcript
from turnkeeper.client import Client


@click.command("watch")
@click.argument("session", required=False)
@click.option("--after", type=click.IntRange(min=0), default=0, metavar="SEQ", help="Begin after this event.")
@click.option("-f", "--follow", is_flag=True, help="Go on waiting when the session has nothing left to run.")
@json_option
def command(session: str | None, after: int, follow: bool, as_json: bool) -> int:
    """Show a session's events until its turns have ended, or follow all sessions.

    It exits as `run` would, for the first of those turns that did not complete. If none was left to
    run, it exits as the last turn did. Ctrl-C leaves the turns running.
    """
    with contextlib.suppress(KeyboardInterrupt):
        if session is None:
            _watch_all(Client(), after, as_json)
        else:
            return _watch(Client(), session, after, follow, as_json)
    return 0


def _watch(client: Client, name: str, after: int, follow: bool, as_json: bool) -> int:
    session = client.session(name)
    endings = []
    with open_screen(sys.stdout) as screen:
        show = print_json if as_json else Transcript(screen).show
        for event in _read_events(client, session, after, follow):
            show(event)
            if event.type == "turn.ended":
                endings.append(event)
    awaited = [event for event in endings if event.seq > session.seq] or endings[-1:]
    return next(filter(None, map(to_exit_code, select_payloads(awaited, p.TurnEnded))), 0)


def _read_events(client: Client, session: Session, after: int, follow: bool) -> Iterator[Event]:
    busy = follow or bool(session.running_turn or session.queued_turns)
    for event in client.events(session.id, after=after, follow=busy):
        yield event
        after = event.seq
        if not follow and event.type == "turn.ended" and event.seq > session.seq:
            session = client.session(session.id)
            if not (session.running_turn or session.queued_turns):
                break
    if after < session.seq:
        yield from client.events(session.id, after=after, follow=False)


def _summarize(payload: p.Payload) -> str:
    match payload:
        case p.TurnQueued():
            return payload.input or ""
        case p.TurnEnded():
            return payload.status
        case p.ApprovalRequested():
            return payload.summary
        case p.Announcement():
            return payload.message
        case p.ApprovalResolved():
            return payload.decision or ""
    return ""


def _watch_all(client: Client, after: int, as_json: bool) -> None:
    name_session = str if as_json else cache(partial(find_name, client))
    for _, event in client.feed(after=after):
        gist = _summarize(event.payload)
        report(
            event,
            f"{event.time}  {name_session(event.session_id)}  {event.type:<18}  {shorten_to_line(gist)}",
            as_json=as_json,
        )

import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("cancel")
@click.argument("session")
@click.argument("turn", required=False)
@json_option
def command(session: str, turn: str | None, as_json: bool) -> None:
    """Cancel a queued or held turn, or all of them."""
    client = Client()
    found = client.session(session)
    waiting = [turn] if turn else [*found.held_turns, *found.queued_turns]
    # Last first, so that none starts because the one ahead of it has gone.
    cancelled = [client.cancel(session, turn_id) for turn_id in reversed(waiting)][::-1]
    numbers = ", ".join(str(item.number) for item in cancelled)
    text = f"Cancelled turn {numbers}." if cancelled else "No turn is queued."
    report(cancelled[0] if turn else {"items": cancelled}, text, as_json=as_json)

import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("release")
@click.argument("session")
@click.argument("turn", required=False)
@json_option
def command(session: str, turn: str | None, as_json: bool) -> None:
    """Let the turns that are held behind a failed one run."""
    released = Client().release(session, turn)
    numbers = ", ".join(str(item.number) for item in released.items)
    report(released, f"Released turn {numbers}." if numbers else "No turn is held.", as_json=as_json)

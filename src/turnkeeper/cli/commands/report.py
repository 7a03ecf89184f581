import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("report")
@click.argument("session")
@click.option("--private", is_flag=True, help="Add the session, turn, thread and trace ids.")
@json_option
def command(session: str, private: bool, as_json: bool) -> None:
    """Draft a support report with no prompts, source, paths or secrets. It is sent nowhere."""
    drafted = Client().report(session, private=private)
    report(drafted, drafted.text, as_json=as_json)

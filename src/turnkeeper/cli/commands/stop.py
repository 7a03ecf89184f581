import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("stop")
@json_option
def command(as_json: bool) -> None:
    """Interrupt all turns, end every agent and stop the server."""
    stopped = Client().stop_server()
    report({"stopped": stopped}, "Stopped." if stopped else "No server is running.", as_json=as_json)

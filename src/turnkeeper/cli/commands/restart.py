import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("restart")
@json_option
def command(as_json: bool) -> None:
    """Replace the server, as after an upgrade or a change of settings. Turns go on."""
    client = Client()
    client.restart_server()
    report({"url": client.endpoint.url}, f"Serving at {client.endpoint.url}.", as_json=as_json)

import contextlib

import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import join_names


@click.command("stop")
@json_option
def command(as_json: bool) -> None:
    """Interrupt all turns, end every agent and stop the server."""
    client = Client()
    interrupted = _list_busy_sessions(client)
    stopped = client.stop_server()
    message = "Stopped." if stopped else "No server is running."
    if interrupted:
        message += f" That interrupted the turns of: {join_names(interrupted)}."
    report({"stopped": stopped, "interrupted": interrupted}, message, as_json=as_json)


def _list_busy_sessions(client: Client) -> list[str]:
    """Name the sessions with a turn under way. A worker's turns do not end with the server."""
    local = client.endpoint.local
    names: list[str] = []
    if local and not local.running():
        return names
    # A server whose database has failed must still stop.
    with contextlib.suppress(TurnkeeperError):
        for state in ("running", "waiting"):
            sessions = client.sessions(state=state, limit=1000).items
            names += [each.name or each.id for each in sessions if each.running_turn and not each.worker]
    return names

import click

from turnkeeper.api import payloads as p
from turnkeeper.cli.flags import read_prompt
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client
from turnkeeper.formatting import name_agent


@click.command("steer")
@click.argument("session")
@click.argument("message")
@click.option("--wait", is_flag=True, help="Wait until it is taken in or queued; exit 1 if it is dropped.")
@json_option
def command(session: str, message: str, wait: bool, as_json: bool) -> int:
    """Tell the running turn something."""
    client = Client()
    steer = client.steer(session, read_prompt(message))
    turn = client.turn(session, steer.turn_id)
    for event in client.follow(turn) if wait else ():
        match payload := event.payload:
            case p.SteerApplied(id=steer.id):
                report(event, f"{name_agent(turn.runner.name)} took it in.", as_json=as_json)
                return 0
            case p.SteerDropped(id=steer.id, queued=True):
                report(event, f"Queued as the turn {steer.id}. {payload.reason}", as_json=as_json)
                return 0
            case p.SteerDropped(id=steer.id):
                report(event, f"Dropped. {payload.reason}", as_json=as_json)
                return 1
    report(steer, f"Accepted for turn {steer.turn_id}.", as_json=as_json)
    return 0

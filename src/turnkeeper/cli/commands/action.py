from typing import Any

import click
import msgspec

from turnkeeper.api.actions import ActionInfo, matches_action_name
from turnkeeper.api.errors import UNREADABLE
from turnkeeper.cli.approvals import parse_answer
from turnkeeper.cli.flags import parse_pairs, read_prompt
from turnkeeper.cli.output import format_table, json_option, report, shorten_to_line
from turnkeeper.client import Client


@click.group("action")
def command() -> None:
    """List declared actions, or call one with no model."""


def _format_row(action: ActionInfo) -> list[str]:
    required = action.parameters["required"]
    return [
        action.name,
        " ".join(name if name in required else f"[{name}]" for name in action.parameters["properties"]),
        f"{action.method} {action.route}",
        "changes" if action.changes else "reads",
        " ".join(action.missing_variables) or "-",
        shorten_to_line(action.description, 60),
    ]


@command.command("ls")
@click.argument("session", required=False)
@json_option
def list_actions(session: str | None, as_json: bool) -> None:
    """Show every declared action, or those that SESSION was granted."""
    client = Client()
    page = client.actions(session)
    shell = client.endpoint.shell or {}
    for action in page.items:
        # `run` and `action call` would send this shell along.
        action.missing_variables[:] = [name for name in action.missing_variables if not shell.get(name)]
    header = ("NAME", "PARAMETERS", "REQUEST", "EFFECT", "NOT SET", "DESCRIPTION")
    none = "No actions. Declare them in actions/ under the data folder, and grant them with `run --actions`."
    report(
        page,
        format_table(header, list(map(_format_row, page.items))) if page.items else none,
        as_json=as_json,
    )


def _parse_json_object(_: click.Context, __: click.Parameter, text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(read_prompt(text), type=dict[str, Any])
    except (*UNREADABLE, UnicodeEncodeError) as error:
        raise click.BadParameter(f"expected a JSON object: {error}") from error


@command.command("call")
@click.argument("session")
@click.argument("name")
@click.argument("values", nargs=-1, metavar="[PARAMETER=VALUE]...", callback=parse_pairs)
@click.option(
    "--parameters", default="{}", metavar="JSON|-", callback=_parse_json_object, help="All at once."
)
@click.option("--idempotency-key", "key", help="Running this again gives the same call's outcome.")
@json_option
def call_action(
    session: str,
    name: str,
    values: dict[str, str],
    parameters: dict[str, Any],
    key: str | None,
    as_json: bool,
) -> None:
    """Call one of SESSION's actions. It needs no approval, and does not wait for a running turn."""
    client = Client()
    if shell := client.endpoint.shell:
        # As for `run`, this shell's address and credentials count.
        client.update_session(session, shell=shell)
    fields: dict[str, Any] = {}
    for action in client.actions(session).items:
        if matches_action_name(action.name, name):
            fields = action.parameters["properties"]
    given = {field: parse_answer(text, fields.get(field, {})) for field, text in values.items()}
    record = client.call_action(session, name, parameters | given, key=key)
    report(record, record.for_person(), as_json=as_json)


command.add_command(list_actions, "list")

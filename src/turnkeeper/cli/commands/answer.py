import click

from turnkeeper.cli.approvals import choose_approval, get_user_name, parse_answer
from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client
from turnkeeper.formatting import get_form_fields


@click.command("answer")
@click.argument("session")
@click.argument("answers", nargs=-1, required=True, metavar="[APPROVAL] ANSWER...")
@json_option
def command(session: str, answers: tuple[str, ...], as_json: bool) -> None:
    """Answer Codex's questions or an MCP server's form: in order, or each as NAME=VALUE."""
    client = Client()
    named = answers[0] if answers[0].startswith("ap_") else None
    pending = choose_approval(client, session, named)
    fields = get_form_fields(pending)
    values = {}
    for text in answers[bool(named) :]:
        name, equals, value = text.partition("=")
        if not equals or name not in fields:
            name = next((field for field in fields if field not in values), "")
            value = text
        if not name:
            raise click.UsageError(f"There are more answers than questions in: {pending.summary}")
        values[name] = parse_answer(value, fields[name])
    if not values:
        raise click.UsageError("There is no answer to send.")
    report(
        client.approve(session, pending.id, answers=values, by=get_user_name()), "Answered.", as_json=as_json
    )

import click

from turnkeeper.api.webhooks import Webhook
from turnkeeper.cli.output import format_table, json_option, note, report
from turnkeeper.client import Client


@click.group("webhook")
def command() -> None:
    """Post turn, approval and task events to other programs."""


@command.command("add")
@click.argument("url")
@click.option(
    "--event",
    "events",
    multiple=True,
    metavar="TYPE",
    help="Such as turn.ended or 'task.*'; by default, all.",
)
@json_option
def add(url: str, events: tuple[str, ...], as_json: bool) -> None:
    """Add a webhook, and print the secret that verifies its messages."""
    webhook = Client().add_webhook(url, events=events or ("*",))
    if not as_json:
        note(f"Added {webhook.id}. This is its secret, which is shown only once:")
    report(webhook, webhook.secret, as_json=as_json)


@command.command("ls")
@json_option
def ls(as_json: bool) -> None:
    """List the webhooks, with how their deliveries are going."""
    page = Client().webhooks()
    report(page, _format_webhooks(page.items) if page.items else "There are no webhooks.", as_json=as_json)


@command.command("rm")
@click.argument("webhook")
@json_option
def rm(webhook: str, as_json: bool) -> None:
    """Remove a webhook. What it has not been sent is given up."""
    Client().remove_webhook(webhook)
    report({"removed": webhook}, f"Removed {webhook}.", as_json=as_json)


def _format_webhooks(webhooks: list[Webhook]) -> str:
    rows = [
        [
            each.id,
            each.url,
            " ".join(each.events),
            each.status,
            f"{each.pending:,}",
            f"{each.dropped:,}",
            each.error or "",
        ]
        for each in webhooks
    ]
    return format_table(["ID", "URL", "EVENTS", "STATUS", "PENDING", "DROPPED", "ERROR"], rows)

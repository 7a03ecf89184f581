import click

from turnkeeper.cli.output import json_option, report, shell_word
from turnkeeper.client import Client


@click.command("bundle")
@click.argument("session")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The file to write.")
@json_option
def command(session: str, output: str, as_json: bool) -> None:
    """Save the work of a --repository session as a git bundle.

    It holds the session's commits, and one more with whatever is not committed.
    """
    Client().save_bundle(session, output)
    report(
        {"file": output},
        f"Saved. In a clone of the repository: git pull {shell_word(output)}",
        as_json=as_json,
    )

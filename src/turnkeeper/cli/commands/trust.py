import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.client import Client


@click.command("trust")
@click.option("-C", "folder", type=click.Path(), default=".", help="A folder in the repository.")
@click.option("--ref", help="The commit whose file is meant; by default, HEAD.")
@click.option("--revoke", is_flag=True, help="Take back all trust in this repository.")
@json_option
def command(folder: str, ref: str | None, revoke: bool, as_json: bool) -> None:
    """Let all of this repository's turnkeeper.toml apply, until it changes.

    The file can run a set-up with the network and widen the sandbox, so read it first.
    """
    trust = Client().trust_project(folder, ref=ref, trusted=not revoke)
    if trust.trusted:
        text = f"Trusted in {trust.repository}, as committed:\n\n{(trust.content or '').rstrip()}"
    else:
        text = f"No turnkeeper.toml is trusted in {trust.repository} now."
    report(trust, text, as_json=as_json)

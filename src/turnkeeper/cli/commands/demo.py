import click

from turnkeeper.cli.output import json_option


@click.command("demo")
@json_option
def command(as_json: bool) -> int:
    """See the real Codex work until a check passes, with a scripted model. It needs no account."""
    from turnkeeper.cli.demo import run_demo

    return run_demo(as_json=as_json)

import os
import signal
import subprocess
import sys

import click

from turnkeeper.api.replay import Terminal
from turnkeeper.cli import terminal_keeper
from turnkeeper.cli.output import json_option, quote_for_shell, report
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import pluralize


@click.command("open")
@click.argument("session")
@json_option
def command(session: str, as_json: bool) -> int:
    """Continue a session in Codex's own terminal interface.

    Turns that others send wait meanwhile. When you leave Codex, your turns become part of the session.
    """
    client = Client()
    word = quote_for_shell(session)
    if client.endpoint.local is None:
        raise TurnkeeperError.of(
            "invalid_request",
            "`open` runs Codex here, and TURNKEEPER_URL names another server.",
            hint=f"Bring the session here first: `turnkeeper handoff create {word} -o FILE`, and then, "
            f"in your clone and with TURNKEEPER_URL unset, `turnkeeper handoff resume FILE -s {word}`.",
        )
    client.session(session)
    # Codex draws on standard error if a program is reading standard output.
    screen = next((stream for stream in (sys.stdout, sys.stderr) if stream.isatty()), None)
    if screen is None or not sys.stdin.isatty():
        raise TurnkeeperError.of(
            "invalid_request",
            "Codex's interface needs a terminal, and there is none.",
            hint=f"Without one, use `turnkeeper run -s {word} PROMPT`.",
        )
    terminal = client.open_terminal(session)
    with terminal_keeper.keep_held(terminal):
        status = _run_codex(terminal, screen.fileno())
        taken = client.close_terminal(terminal.session_id, terminal.id)
    count = pluralize(len(taken.turn_ids), "new turn")
    report(taken, f"Took {count} into {word}. To go on there: turnkeeper open {word}", as_json=as_json)
    return 1 if status else 0


def _run_codex(terminal: Terminal, screen: int) -> int:
    # Ctrl-C is Codex's to handle. A handler, unlike ignoring it, is not inherited.
    usual = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        environment = {**os.environ, **terminal.environment}
        return subprocess.call(terminal.command, cwd=terminal.workspace, env=environment, stdout=screen)
    except OSError as error:
        raise TurnkeeperError.of("codex_failed", f"{terminal.command[0]} did not start: {error}") from error
    finally:
        signal.signal(signal.SIGINT, usual)

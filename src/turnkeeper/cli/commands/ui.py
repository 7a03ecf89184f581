import os
import re
import subprocess
import sys

import click

from turnkeeper.api.auth import LOCAL_PATH
from turnkeeper.cli.output import json_option, note, report
from turnkeeper.client import Client


def _open_browser(url: str) -> bool:
    """Open a URL in a browser.

    In a process of its own, because a browser writes to its starter's output and holds it open.
    """
    script = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"
    # With TERM, a text browser may be chosen, which cannot run the console.
    env = {name: value for name, value in os.environ.items() if name != "TERM"}
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-c", script, url]
    return subprocess.call(command, env=env, stdin=quiet, stdout=quiet, stderr=quiet) == 0


@click.command("ui")
@click.argument("session", required=False)
@click.option("--next", "path", metavar="PATH", help="The page to open, such as /health.")
@click.option("--print-url", is_flag=True, help="Only print the link.")
@json_option
def command(session: str | None, path: str | None, print_url: bool, as_json: bool) -> None:
    """Open the web console, signed in. The link works once."""
    if session is not None and path is not None:
        raise click.UsageError("Give a SESSION or --next, not both.")
    if path is not None and not re.match(LOCAL_PATH, path):
        raise click.BadParameter("Give a path on the console's site, such as /health.", param_hint="--next")
    client = Client()
    if session is not None:
        path = f"/sessions/{client.session(session).id}"
    link = client.sign_in_link(path or "/")
    url = client.endpoint.url + link.path
    opened = not print_url and _open_browser(url)
    if not (opened or print_url or as_json):
        note(f"No browser could be started. Open this link within {link.expires_in // 60} minutes:")
    result = {"url": url, "expires_in": link.expires_in, "opened": opened}
    report(result, f"Opened {client.endpoint.url} in your browser." if opened else url, as_json=as_json)

import click

from turnkeeper.cli.output import json_option, note, report
from turnkeeper.client import Client


@click.command("ui")
@click.argument("session", required=False)
@click.option("--next", "path", metavar="PATH", help="The page to open, such as /health.")
@click.option("--print-url", is_flag=True, help="Only print the link.")
@json_option
def command(session: str | None, path: str | None, print_url: bool, as_json: bool) -> None:
    """Open the web console, signed in. The link works once."""
    import webbrowser

    if session is not None and path is not None:
        raise click.UsageError("Give a SESSION or --next, not both.")
    client = Client()
    link = client.sign_in_link(path or "/" if session is None else f"/sessions/{client.session(session).id}")
    url = client.endpoint.url + link.path
    opened = not print_url and webbrowser.open(url)
    if not (opened or print_url or as_json):
        note(f"No browser could be started. Open this link within {link.expires_in // 60} minutes:")
    result = {"url": url, "expires_in": link.expires_in, "opened": opened}
    report(result, f"Opened {client.endpoint.url} in your browser." if opened else url, as_json=as_json)

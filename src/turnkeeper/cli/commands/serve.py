import gc

import click

from turnkeeper.cli.output import json_option
from turnkeeper.cluster import require_extra
from turnkeeper.settings import load_settings


@click.command("serve")
@click.option("--host", help="The address to listen on; by default, loopback.")
@click.option("--port", type=int, help="By default, the one used last.")
@click.option("--background", is_flag=True, hidden=True)
@json_option
def command(host: str | None, port: int | None, background: bool, as_json: bool) -> None:
    """Run the server in the foreground. Other commands start one when they need it.

    Ctrl-C interrupts the turns; SIGTERM leaves them running for the next server.
    """
    # Until the server runs. Collecting takes a fifth of the time to start, and finds nothing.
    gc.disable()
    from turnkeeper.server.serve import serve

    settings = load_settings(host=host, port=port)
    if settings.temporal:
        require_extra()
        from turnkeeper.cluster.placement import open_cluster_runtime

        serve(settings, background=background, runtime=open_cluster_runtime)
    else:
        serve(settings, background=background)

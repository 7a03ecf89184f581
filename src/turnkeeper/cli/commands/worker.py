import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.cluster import require_cluster
from turnkeeper.settings import load_settings


@click.command("worker")
@click.option(
    "--drain", is_flag=True, help="Have the running worker finish its turns, move its sessions and exit."
)
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve Prometheus metrics there.")
@json_option
def command(drain: bool, metrics_port: int | None, as_json: bool) -> None:
    """Run a cluster's sessions on this machine.

    It needs TURNKEEPER_DATABASE_URL, TURNKEEPER_TEMPORAL and TURNKEEPER_VAULT_KEY. Ctrl-C interrupts its
    turns; SIGTERM leaves them running, for a worker that starts in the same data folder soon enough.
    """
    settings = load_settings()
    if drain:
        from turnkeeper.cluster import identity

        drained = identity.drain(settings)
        text = "The worker has left." if drained else f"No worker is running in {settings.home}."
        report({"drained": drained}, text, as_json=as_json)
        return
    require_cluster(settings)
    from turnkeeper.cluster.worker import work

    work(settings, metrics_port)

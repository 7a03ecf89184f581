import click

from turnkeeper.cli.output import json_option, report
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.settings import load_settings


@click.command("worker")
@click.option(
    "--drain", is_flag=True, help="Have the running worker finish its turns, move its sessions and exit."
)
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve Prometheus metrics there.")
@json_option
def command(drain: bool, metrics_port: int | None, as_json: bool) -> None:
    """Run a cluster's sessions on this machine.

    It needs TURNKEEPER_DATABASE_URL and TURNKEEPER_TEMPORAL. Ctrl-C interrupts its turns; SIGTERM
    leaves them running, for a worker that starts in the same data folder soon enough.
    """
    settings = load_settings()
    if drain:
        from turnkeeper.cluster import identity

        drained = identity.drain(settings)
        text = "The worker has left." if drained else f"No worker is running in {settings.home}."
        report({"drained": drained}, text, as_json=as_json)
        return
    if not settings.temporal:
        hint = "Set TURNKEEPER_DATABASE_URL and TURNKEEPER_TEMPORAL. On one machine, `serve` is enough."
        raise TurnkeeperError.of("settings_invalid", "A worker belongs to a cluster.", hint=hint)
    from turnkeeper.cluster import require_extra

    require_extra()
    from turnkeeper.cluster.worker import work

    work(settings, metrics_port)

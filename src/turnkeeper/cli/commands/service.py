import os
import shlex
import subprocess
import sys
from pathlib import Path

import click

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cli.output import json_option, report
from turnkeeper.cli.user_service import (
    Command,
    environment_file,
    exec_server,
    plan_service,
    save_environment,
    wait_for_server,
)
from turnkeeper.client.local import LocalServer
from turnkeeper.files import write_private
from turnkeeper.redaction import error_excerpt
from turnkeeper.settings import load_settings


@click.group("service")
def command() -> None:
    """Keep the server running across reboots, so that schedules do not stop."""


@command.command("install")
@click.option("--start/--no-start", default=True, help="With --no-start, only write the files.")
@json_option
def install(start: bool, as_json: bool) -> None:
    """Write a systemd user unit, or a launchd file on macOS, and start it.

    The server gets this shell's variables. Install again when one changes, such as a key or PATH.
    """
    local = LocalServer(os.environ)
    settings = local.settings
    service = plan_service(settings, os.environ, sys.platform)
    if start and service.path.exists():
        _try_run(service.stop)
    previous = local.incarnation()
    save_environment(settings.home)
    write_private(service.path, service.content)
    remaining = list(service.start)
    fault = None
    while start and remaining and not (fault := _try_run(remaining[0])):
        remaining.pop(0)
    to_finish = f"To finish, run: {' && '.join(map(shlex.join, remaining))}"
    if fault:
        raise TurnkeeperError.of("system_error", f"{service.path} is written, but {fault}", hint=to_finish)
    url = wait_for_server(local, previous) if start else None
    if start and not url:
        detail = f"{service.path} is installed, but its server has not started."
        raise TurnkeeperError.of("server_failed", detail, hint=f"To see why: {shlex.join(service.log)}")
    saved = environment_file(settings.home)
    report(
        {"path": str(service.path), "started": start, "url": url},
        f"Wrote {service.path}, and saved this shell's variables in {saved}.\n"
        + (f"Serving at {url}." if start else to_finish),
        as_json=as_json,
    )


@command.command("uninstall")
@json_option
def uninstall(as_json: bool) -> None:
    """Stop the service and remove its files. Running turns go on, and your data stays."""
    settings = load_settings()
    service = plan_service(settings, os.environ, sys.platform)
    if not service.path.exists():
        report({"removed": None}, "No service is installed for this data folder.", as_json=as_json)
        return
    fault = _try_run(service.stop)
    service.path.unlink()
    environment_file(settings.home).unlink(missing_ok=True)
    doubt = f" It may still be running, since {fault}" if fault else ""
    report(
        {"removed": str(service.path), "stopped": not fault},
        f"Removed {service.path}.{doubt}",
        as_json=as_json,
    )


@command.command("run", hidden=True)
@click.argument("home", type=click.Path(path_type=Path))
def run(home: Path) -> None:
    """Run the server as the service does."""
    exec_server(home)


def _try_run(step: Command) -> str | None:
    """Run a command of the service manager's. Returns why it failed, if it did."""
    try:
        done = subprocess.run(step, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        return f"{step[0]} did not start: {error.strerror}"
    return f"`{shlex.join(step)}` failed: {error_excerpt(done.stderr)}" if done.returncode else None

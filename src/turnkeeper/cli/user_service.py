"""Has the user's service manager, systemd or launchd, keep a data folder's server running."""

import hashlib
import os
import plistlib
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.client.local import START_PATIENCE, LocalServer
from turnkeeper.files import write_private
from turnkeeper.settings import Settings, data_folder

# -P: nothing is imported from the folder that it starts in.
_PROGRAM = (sys.executable, "-P", "-m", "turnkeeper")
_UNIT = """\
[Unit]
Description=Turnkeeper

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=5
# The default would end every running turn at each restart.
KillMode=process

[Install]
WantedBy=default.target
"""

Command = tuple[str, ...]


@dataclass(frozen=True)
class UserService:
    path: Path
    content: bytes
    start: tuple[Command, ...]
    stop: Command
    # How a person reads its log.
    log: Command


class _SavedEnvironment(Struct):
    """The content of `service.json`. It has keys and tokens, which a service's own file must not."""

    # Encoded, since a variable can hold bytes that are not text.
    variables: list[tuple[bytes, bytes]]
    version: Literal[1] = 1


def plan_service(settings: Settings, environ: Mapping[str, str], platform: str) -> UserService:
    name = "turnkeeper"
    if settings.home != data_folder({}):
        name += f"-{hashlib.sha256(bytes(settings.home)).hexdigest()[:8]}"
    command = [*_PROGRAM, "service", "run", str(settings.home)]
    if platform == "darwin":
        return _plan_launchd(name, command, settings.server_log)
    config = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return _plan_systemd(config / "systemd" / "user" / f"{name}.service", command)


def _plan_systemd(path: Path, command: list[str]) -> UserService:
    unit = _UNIT.format(command=" ".join(map(_quote_for_systemd, command)))
    systemctl = ("systemctl", "--user")
    return UserService(
        path,
        unit.encode(),
        start=(
            (*systemctl, "daemon-reload"),
            (*systemctl, "enable", path.name),
            (*systemctl, "restart", path.name),
            # Otherwise it would run only while the user is logged in.
            ("loginctl", "enable-linger"),
        ),
        stop=(*systemctl, "disable", "--now", path.name),
        log=("journalctl", "--user", "-u", path.name),
    )


def _quote_for_systemd(word: str) -> str:
    plain = range(ord(" "), ord("~") + 1)
    escaped = (
        chr(byte) if byte in plain and byte not in b'"\\' else f"\\x{byte:02x}" for byte in os.fsencode(word)
    )
    return '"' + "".join(escaped).replace("%", "%%").replace("$", "$$") + '"'


def _plan_launchd(label: str, command: list[str], log: Path) -> UserService:
    job = {
        "Label": label,
        "ProgramArguments": command,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        # The default would end every running turn at each restart.
        "AbandonProcessGroup": True,
        "StandardErrorPath": str(log),
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
    domain = f"gui/{os.getuid()}"
    return UserService(
        path,
        plistlib.dumps(job),
        start=(("launchctl", "bootstrap", domain, str(path)),),
        stop=("launchctl", "bootout", f"{domain}/{label}"),
        log=("tail", str(log)),
    )


def wait_for_server(local: LocalServer, previous: str | None) -> str | None:
    """Return the URL of the service's server once that listens, or None if it does not.

    `previous` is the incarnation of the server that ran before, which the service's replaces.
    """
    deadline = time.monotonic() + START_PATIENCE
    while time.monotonic() < deadline:
        incarnation = local.incarnation() or ""
        if incarnation != previous and " serve " in incarnation and (address := local.running()):
            return address.url
        time.sleep(0.05)
    return None


def environment_file(home: Path) -> Path:
    return home / "service.json"


def save_environment(home: Path) -> None:
    """Keep this shell's variables, which a server that a command started would have had."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(environment_file(home), msgspec.json.encode(_SavedEnvironment(list(os.environb.items()))))


def exec_server(home: Path) -> NoReturn:
    """Become the server, with the variables that were saved."""
    try:
        saved = msgspec.json.decode(environment_file(home).read_bytes(), type=_SavedEnvironment)
    except (OSError, msgspec.DecodeError) as error:
        hint = "Run `turnkeeper service install` again."
        raise TurnkeeperError.of(
            "settings_invalid", f"{environment_file(home)}: {error}", hint=hint
        ) from error
    variables = {**os.environb, **dict(saved.variables), b"TURNKEEPER_HOME": bytes(home)}
    os.chdir(home)
    os.execve(sys.executable, [*_PROGRAM, "serve"], variables)

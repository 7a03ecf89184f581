"""Starts Codex in a home, and discards the home."""

import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.config import build_enforced_arguments
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Program
from turnkeeper.codex.login import LOGIN_LOGGER
from turnkeeper.process.tracking import Process, end_processes, find_marked_processes


def codex_command(
    program: Program, subcommand: Sequence[str], arguments: Sequence[str], /, **settings: str | None
) -> list[str]:
    """Build a command line with the settings that we enforce, and those given that are not empty."""
    chosen = {key: value for key, value in settings.items() if value}
    return [str(program.binary), *subcommand, *build_enforced_arguments(**chosen), *arguments]


def spawn_codex(
    home: Home,
    program: Program,
    command: Sequence[str],
    *,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stderr: int | None = None,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Start a `codex_command` in a process session of its own, with its output going to the home's files."""
    with home.spool.open("ab") as spool, home.stderr.open("ab") as log:
        try:
            # Not the event loop's own way: uvloop would pass on every descriptor that we inherited.
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=spool,
                stderr=stderr or log,
                cwd=cwd or home.codex_home,
                env={**home.environment(program), "NO_COLOR": "1", **(variables or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise TurnkeeperError.of("codex_failed", f"{program.binary} did not start: {error}") from error


def start_process(home: Home, program: Program) -> Process:
    """Start an app-server that outlives us."""
    # A key that it is given stays in its memory, and never replaces the user's login.
    store = "ephemeral" if program.api_key else None
    command = codex_command(program, ["app-server"], program.arguments, cli_auth_credentials_store=store)
    # Codex holds both ends of the FIFO, so it sees no end of input when we die.
    with home.fifo.open("r+b", buffering=0) as stdin:
        child = spawn_codex(
            home, program, command, stdin=stdin, variables={"RUST_LOG": f"error,{LOGIN_LOGGER}=info"}
        )
    return Process(psutil.Process(child.pid), child)


def end_codexes(folders: Collection[Path]) -> None:
    """End what runs in these homes, once no renewal of the login would be cut short. It blocks."""
    for home in map(Home, folders):
        while home.is_renewing_login() and find_marked_processes({home.name}):
            time.sleep(0.05)
    end_processes({folder.name for folder in folders})


def discard_homes(folders: Collection[Path]) -> None:
    """End what runs in these homes, then remove them. It blocks."""
    if folders:
        end_codexes(folders)
    for folder in folders:
        Home(folder).remove()

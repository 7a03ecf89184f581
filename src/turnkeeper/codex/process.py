"""Starts a Codex that outlives the server, and discards its home."""

import subprocess
from collections.abc import Collection
from pathlib import Path

import psutil

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.config import enforced_arguments
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Program
from turnkeeper.process.tracking import Process, end_processes


def start_process(home: Home, program: Program) -> Process:
    with (
        # Codex holds both ends of the FIFO, so it sees no end of input when we die.
        home.fifo.open("r+b", buffering=0) as stdin,
        home.spool.open("ab") as stdout,
        home.stderr.open("ab") as stderr,
    ):
        try:
            child = subprocess.Popen(
                [program.binary, "app-server", *enforced_arguments(), *program.arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=home.codex_home,
                env={**home.environment(program), "NO_COLOR": "1"},
                start_new_session=True,
            )
        except OSError as error:
            raise TurnkeeperError.of("codex_failed", f"{program.binary} did not start: {error}") from error
    return Process(psutil.Process(child.pid), child)


def discard_homes(folders: Collection[Path]) -> None:
    """End what runs in these homes, then remove them. It blocks."""
    if folders:
        end_processes({folder.name for folder in folders})
    for folder in folders:
        Home(folder).remove()

"""Runs one command as a session's own commands run: in its sandbox, with its variables. No model is asked."""

import dataclasses
import subprocess
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.process import codex_command, discard_homes, spawn_codex
from turnkeeper.codex.skills import choose_skills
from turnkeeper.process.running import wait_for_exit
from turnkeeper.redaction import error_excerpt

# Printed from inside the sandbox, which tells a command that failed from one that never ran.
_BEGUN = "turnkeeper-command-started"
_TAIL = 4000


@dataclass(frozen=True)
class CommandResult:
    # None if it ran out of time.
    exit_code: int | None
    # How its output ends, standard error included. It is not redacted.
    tail: str


def run_command(homes: Path, launch: Launch, command: str, timeout: float) -> CommandResult:
    """Run a command in a new home. It blocks, and leaves no process behind."""
    return run_command_in(Home.create(homes, launch.program), launch, command, timeout)


def run_command_in(home: Home, launch: Launch, command: str, timeout: float) -> CommandResult:
    """Run a command in `home`, and then remove the home. To cut it short, end the home's processes."""
    program = launch.program
    try:
        home.configure_for_session(dataclasses.replace(launch, skills=choose_skills([], home.folder)))
        profile = home.profile_for(launch)
        place = ("--permission-profile", profile, "--cd", str(launch.sandbox.workspace))
        script = ("/bin/sh", "-c", f'echo {_BEGUN}; exec /bin/sh -c "$0" >&2', command)
        sandboxed = codex_command(program, ["sandbox"], [*place, "--", *script])
        # Through a pipe, where all but the end is dropped as it comes, so no disk fills.
        child = spawn_codex(home, program, sandboxed, stderr=subprocess.PIPE)
        finished = wait_for_exit(child, timeout, keep=2 * _TAIL)
        home.stderr.write_bytes(finished.stderr)
        if finished.exit_code is not None and _BEGUN.encode() not in home.spool.read_bytes():
            detail = f"The command did not start. {error_excerpt(home.stderr_tail())}"
            raise TurnkeeperError.of("sandbox_unavailable", detail)
        return CommandResult(finished.exit_code, home.stderr_tail(_TAIL))
    finally:
        discard_homes([home.folder])

"""Runs one command as a session's own commands run: in its sandbox, with its variables. No model is asked."""

import dataclasses
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.exec_server import build_spec
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.limits import create_monitor
from turnkeeper.codex.process import codex_command, discard_homes, spawn_codex
from turnkeeper.codex.skills import choose_skills
from turnkeeper.codex.trusted_path import bwrap_of
from turnkeeper.process.running import wait_for_exit
from turnkeeper.redaction import error_excerpt
from turnkeeper.sandbox.commands import OnOutput, OnPoll, run_in_new_sandbox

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
    run = _keep_tail_in_bubblewrap if launch.sandbox.bubblewrap else _run_under_profile
    try:
        return CommandResult(run(home, launch, command, timeout), home.stderr_tail(_TAIL))
    finally:
        if launch.sandbox.bubblewrap:
            # All that ran has ended with the sandbox, so no process needs looking for.
            home.remove()
        else:
            discard_homes([home.folder])


def run_in_bubblewrap(
    home: Home,
    launch: Launch,
    command: Sequence[str],
    timeout: float,
    on_output: OnOutput,
    on_poll: OnPoll | None = None,
) -> int | None:
    """Run a command in a new sandbox like the session's. Past a limit, it raises `resource_limit`."""
    spec = build_spec(launch)
    with create_monitor(home.sandbox, launch.limits, spec.storage).enforcing():
        return run_in_new_sandbox(
            home.sandbox,
            bwrap_of(launch.program.binary),
            spec,
            command,
            timeout=timeout,
            on_output=on_output,
            on_poll=on_poll,
            rules=launch.network_rules and launch.network_rules.without_hold(),
            limits=launch.limits,
        )


def build_profile_command(home: Home, launch: Launch, command: Sequence[str]) -> list[str]:
    """Set a home up for `codex sandbox`, and return what runs a command under the session's profile."""
    home.configure_for_session(dataclasses.replace(launch, skills=choose_skills([], home.folder)))
    home.require_globs_hold(launch)
    place = ("--permission-profile", home.profile_for(launch), "--cd", str(launch.sandbox.workspace))
    return codex_command(launch.program, ["sandbox"], [*place, "--", *command])


def _keep_tail_in_bubblewrap(home: Home, launch: Launch, command: str, timeout: float) -> int | None:
    """Return the exit code, and leave the end of the output in the home's `stderr`."""
    tail = bytearray()

    def keep(_: int, chunk: bytes) -> None:
        tail.extend(chunk)
        del tail[: -2 * _TAIL]

    script = ("/bin/sh", "-c", 'exec /bin/sh -c "$0" >&2', command)
    exit_code = run_in_bubblewrap(home, launch, script, timeout, keep)
    home.stderr.write_bytes(tail)
    return exit_code


def _run_under_profile(home: Home, launch: Launch, command: str, timeout: float) -> int | None:
    """Do the same through `codex sandbox`."""
    script = ("/bin/sh", "-c", f'echo {_BEGUN}; exec /bin/sh -c "$0" >&2', command)
    sandboxed = build_profile_command(home, launch, script)
    # Through a pipe, where all but the end is dropped as it comes, so no disk fills.
    child = spawn_codex(home, launch.program, sandboxed, stderr=subprocess.PIPE)
    finished = wait_for_exit(child, timeout, keep=2 * _TAIL)
    home.stderr.write_bytes(finished.stderr)
    if finished.exit_code is not None and _BEGUN.encode() not in home.spool.read_bytes():
        detail = f"The command did not start. {error_excerpt(home.stderr_tail())}"
        raise TurnkeeperError.of("sandbox_unavailable", detail)
    return finished.exit_code

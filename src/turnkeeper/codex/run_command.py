"""Runs one command as a session's own commands run: in its sandbox, with its variables. No model is asked."""

import contextlib
import dataclasses
import selectors
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.config import enforced_arguments
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.skills import choose_skills
from turnkeeper.redaction import error_excerpt

# Printed from inside the sandbox, which tells a command that failed from one that never ran.
_BEGUN = "turnkeeper-errand"
_TAIL = 4000
# More than a pipe holds, so one read empties it.
_CHUNK = 1 << 20
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class CommandResult:
    # None if it ran out of time.
    exit_code: int | None
    # How its output ends, standard error included. It is not redacted.
    tail: str


def run_command(homes: Path, launch: Launch, command: str, timeout: float) -> CommandResult:
    """It blocks, and leaves no process behind."""
    return run_command_in(Home.create(homes, launch.program), launch, command, timeout)


def run_command_in(home: Home, launch: Launch, command: str, timeout: float) -> CommandResult:
    """In a new home, which it removes. To cut it short, end the home's processes."""
    program = launch.program
    try:
        home.configure_for_session(dataclasses.replace(launch, skills=choose_skills([], home.folder)))
        profile = home.profile_for(launch)
        place = ("--permission-profile", profile, "--cd", str(launch.sandbox.workspace))
        script = ("/bin/sh", "-c", f'echo {_BEGUN}; exec /bin/sh -c "$0" >&2', command)
        with home.spool.open("wb") as stdout:
            child = subprocess.Popen(
                [program.binary, "sandbox", *enforced_arguments(), *place, "--", *script],
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                cwd=home.codex_home,
                env=home.environment(program),
                start_new_session=True,
            )
        with child:
            try:
                exit_code, output = _attend(child, time.monotonic() + timeout)
            finally:
                child.kill()
        home.stderr.write_bytes(output)
        if exit_code is not None and _BEGUN.encode() not in home.spool.read_bytes():
            detail = f"The command did not start. {error_excerpt(home.stderr_tail())}"
            raise TurnkeeperError.of("sandbox_unavailable", detail)
        return CommandResult(exit_code, home.stderr_tail(_TAIL))
    finally:
        discard_homes([home.folder])


def _attend(child: subprocess.Popen[bytes], deadline: float) -> tuple[int | None, bytes]:
    """Its exit code and the end of its output. The rest is dropped as it comes, so no disk fills.

    The pipe's end is not waited for, since a process left in the background holds it open.
    """
    assert child.stderr
    output = b""
    with selectors.DefaultSelector() as selector:
        selector.register(child.stderr, selectors.EVENT_READ)
        while True:
            exit_code = child.poll()
            over = exit_code is not None or time.monotonic() > deadline
            if selector.select(0 if over else _POLL_SECONDS):
                chunk = child.stderr.read(_CHUNK)
                output = (output + chunk)[-2 * _TAIL :]
                if not chunk:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(deadline - time.monotonic())
                    return child.returncode, output
            if over:
                return exit_code, output

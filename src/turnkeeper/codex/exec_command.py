"""Runs a caller's command where no Codex is awake for it, and passes its output on as it comes."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.run_command import build_profile_command, run_in_bubblewrap
from turnkeeper.sandbox.commands import OnOutput, OnPoll, follow_output


def stream_command(
    homes: Path,
    launch: Launch,
    command: Sequence[str],
    *,
    timeout: float,
    on_output: OnOutput,
    on_poll: OnPoll,
) -> int | None:
    """Return the exit code, or None at the time limit. It blocks, and leaves no process behind."""
    home = Home.create(homes, launch.program)
    try:
        if launch.sandbox.bubblewrap:
            return run_in_bubblewrap(home, launch, command, timeout, on_output, on_poll)
        with subprocess.Popen(
            build_profile_command(home, launch, ("/bin/sh", "-c", 'exec "$@"', "sh", *command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=home.codex_home,
            env=home.environment(launch.program),
            start_new_session=True,
        ) as child:
            try:
                return follow_output(child, timeout, on_output, lambda: on_poll(home.sandbox))
            finally:
                child.kill()
    finally:
        discard_homes([home.folder])

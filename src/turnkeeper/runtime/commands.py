"""Runs commands of ours in a sandbox, so that cancelling the caller ends them."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.codex.process import discard_homes
from turnkeeper.codex.run_command import CommandResult, run_command_in
from turnkeeper.codex.spares import start_in_thread
from turnkeeper.redaction import error_excerpt
from turnkeeper.settings import Settings
from turnkeeper.workspace import git
from turnkeeper.workspace.executor import in_thread

T = TypeVar("T")

_KILL_AGAIN_SECONDS = 0.2


async def run_sandboxed(settings: Settings, launch: Launch, command: str, timeout: float) -> CommandResult:
    home = await start_in_thread(lambda: Home.create(settings.homes, launch.program), lambda home: home)
    running = in_thread(run_command_in, home, launch, command, timeout)
    return await finish_or_cut_short(running, lambda: discard_homes([home.folder]))


async def finish_or_cut_short(running: asyncio.Future[T], end_command: Callable[[], None]) -> T:
    """Await a thread that runs a command. A caller that is cancelled ends the command, and waits for it."""
    try:
        return await asyncio.shield(running)
    finally:
        # The command may not have started at the first try, and its thread may be making its files.
        while not running.done():
            with contextlib.suppress(OSError):
                await in_thread(end_command)
            await asyncio.wait([running], timeout=_KILL_AGAIN_SECONDS)
        running.exception()


async def run_git_script(
    settings: Settings, session_id: str, root: Path, options: Options, script: str
) -> None:
    """Run git commands in a sandbox, where the repository's filters can run. Raises `git_failed`."""
    launch = await in_thread(lambda: plan_launch(settings, session_id, root, options, needs_model=False))
    done = await run_sandboxed(settings, launch, f"set -e\n{script}", git.TIMEOUT)
    if done.exit_code != 0:
        raise TurnkeeperError.of("git_failed", error_excerpt(done.tail) or "Git did not finish.")

"""Codex processes that are started ahead. Each serves one session and is never reused."""

import asyncio
import contextlib
import logging
import os
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.db_templates import copy_templates
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Program
from turnkeeper.codex.process import discard_homes, start_process
from turnkeeper.codex.renewal import read_due_login, renew_login_if_due
from turnkeeper.codex.rpc import INITIALIZE
from turnkeeper.codex.skill_watch import disable_skill_watch
from turnkeeper.process.tracking import Process

log = logging.getLogger(__name__)

T = TypeVar("T")

# Starting a spare takes a core, which the turn that just took one needs first.
REFILL_DELAY = 0.35


@dataclass(frozen=True)
class StartedCodex:
    """A Codex that has been sent `INITIALIZE`, and nothing else."""

    home: Home
    process: Process
    program_key: str


def start_codex(homes: Path, program: Program) -> StartedCodex:
    """Start a Codex in a new home. It blocks."""
    renew_login_if_due(homes, program)
    home = Home.create(homes, program)
    try:
        copy_templates(homes, program.binary, home.codex_home)
        disable_skill_watch(home, program.binary)
        # Open first: a FIFO that nobody holds open forgets what was written to it.
        with open(os.open(home.fifo, os.O_RDWR), "wb", buffering=0) as fifo:
            fifo.write(INITIALIZE + b"\n")
            return StartedCodex(home, start_process(home, program), program.key)
    except BaseException:
        home.remove()
        raise


async def discard_in_thread(folders: Collection[Path]) -> None:
    """Discard homes off the event loop. The work goes on even if the caller is cancelled."""
    await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, discard_homes, folders))


async def start_in_thread(start: Callable[[], T], get_home: Callable[[T], Home]) -> T:
    """Start an agent off the event loop. If the caller is cancelled, the agent is ended."""
    starting = asyncio.get_running_loop().run_in_executor(None, start)
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:
        # A thread cannot be cancelled, and nobody else would know of the process that it starts.
        with contextlib.suppress(OSError, TurnkeeperError):
            await discard_in_thread([get_home(await starting).folder])
        raise


async def _start_in_thread(homes: Path, program: Program) -> StartedCodex:
    return await start_in_thread(lambda: start_codex(homes, program), lambda started: started.home)


class Spares:
    """Keeps a few Codex processes started, so that a waking session need not wait for one."""

    def __init__(self, homes: Path, size: int) -> None:
        self._homes = homes
        self._size = size
        self._ready: deque[StartedCodex] = deque()
        self._program: Program | None = None
        self._wanted = asyncio.Event()

    async def take(self, program: Program) -> StartedCodex:
        """Return a spare if one fits, or else a new process."""
        self.expect(program)
        for spare in self._ready:
            if spare.program_key == program.key and spare.process.alive():
                self._ready.remove(spare)
                return spare
        return await _start_in_thread(self._homes, program)

    def expect(self, program: Program) -> None:
        """Have the next spares run this program, which the next session probably needs."""
        self._program = program
        self._wanted.set()

    async def start_first(self, program: Program) -> None:
        """Start one spare at once, for the command that has just started the server."""
        self.expect(program)
        # A renewal waits for the network, and the server must not.
        if self._size and not read_due_login(program):
            self._ready.append(await _start_in_thread(self._homes, program))

    async def keep_filled(self) -> None:
        """Replace spares as they are taken or go stale. When cancelled, it ends those that are left."""
        try:
            while await self._wanted.wait():
                await asyncio.sleep(REFILL_DELAY)
                self._wanted.clear()
                try:
                    await self._refill()
                except (OSError, TurnkeeperError) as error:
                    log.warning("no spare Codex: %s", error)
        finally:
            folders = [spare.home.folder for spare in self._ready]
            self._ready.clear()
            await discard_in_thread(folders)

    async def _refill(self) -> None:
        if (program := self._program) is None:
            return
        stale = [
            spare for spare in self._ready if spare.program_key != program.key or not spare.process.alive()
        ]
        for spare in stale:
            self._ready.remove(spare)
        await discard_in_thread([spare.home.folder for spare in stale])
        while len(self._ready) < self._size:
            self._ready.append(await _start_in_thread(self._homes, program))

"""Codex processes that are started ahead. Each serves one session and is never reused."""

import asyncio
import logging
import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from turnkeeper import __version__
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.db_templates import copy_templates
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Program
from turnkeeper.codex.process import discard_homes, start_process
from turnkeeper.codex.skill_watch import disable_skill_watch
from turnkeeper.process.pipes import encode_frame
from turnkeeper.process.tracking import Process

log = logging.getLogger(__name__)

INITIALIZE_ID = "initialize"
INITIALIZE = encode_frame(
    {
        "id": INITIALIZE_ID,
        "method": "initialize",
        "params": {
            "clientInfo": {"name": "turnkeeper", "version": __version__},
            "capabilities": {"experimentalApi": True},
        },
    }
)
# Starting a spare takes a core, which the turn that just took one needs first.
REFILL_DELAY = 0.35


@dataclass(frozen=True)
class StartedCodex:
    """A Codex that has been sent `INITIALIZE`, and nothing else."""

    home: Home
    process: Process
    program_key: str


def start_codex(homes: Path, program: Program) -> StartedCodex:
    home = Home.create(homes, program)
    try:
        copy_templates(homes, program.binary, home.codex_home)
        disable_skill_watch(home.codex_home, program.binary)
        # Open first: a FIFO that nobody holds open forgets what was written to it.
        with open(os.open(home.fifo, os.O_RDWR), "wb", buffering=0) as fifo:
            fifo.write(INITIALIZE + b"\n")
            return StartedCodex(home, start_process(home, program), program.key)
    except BaseException:
        home.remove()
        raise


class Spares:
    def __init__(self, homes: Path, size: int) -> None:
        self._homes, self._size = homes, size
        self._ready: deque[StartedCodex] = deque()
        self._program: Program | None = None
        self._wanted = asyncio.Event()

    def take(self, program: Program) -> StartedCodex:
        """A spare if one fits, or else a new process."""
        self.expect(program)
        for spare in self._ready:
            if spare.program_key == program.key and spare.process.alive():
                self._ready.remove(spare)
                return spare
        return start_codex(self._homes, program)

    def expect(self, program: Program) -> None:
        """The next session probably needs the same program as the latest."""
        self._program = program
        self._wanted.set()

    async def keep_filled(self) -> None:
        try:
            while await self._wanted.wait():
                await asyncio.sleep(REFILL_DELAY)
                self._wanted.clear()
                try:
                    await self._refill()
                except (OSError, TurnkeeperError) as error:
                    log.warning("no spare Codex: %s", error)
        finally:
            discard_homes([spare.home.folder for spare in self._ready])

    async def _refill(self) -> None:
        if (program := self._program) is None:
            return
        stale = [
            spare for spare in self._ready if spare.program_key != program.key or not spare.process.alive()
        ]
        for spare in stale:
            self._ready.remove(spare)
        await asyncio.to_thread(discard_homes, [spare.home.folder for spare in stale])
        while len(self._ready) < self._size:
            self._ready.append(start_codex(self._homes, program))
            await asyncio.sleep(0)

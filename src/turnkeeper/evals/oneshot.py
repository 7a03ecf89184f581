"""Runs Codex once, to its end, in a session's home and sandbox: for `codex exec`, and for checks."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.codex.config import enforced_arguments
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.codex.process import discard_homes, end_processes
from turnkeeper.files import remove_tree
from turnkeeper.protocol.options import Options
from turnkeeper.sessions.ids import new_id
from turnkeeper.settings import Settings

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class OneShot:
    home: Home
    launch: Launch

    def size(self) -> int:
        return self.home.spool.stat().st_size + self.home.stderr.stat().st_size

    async def run(
        self,
        command: str,
        *arguments: str,
        settings: dict[str, str],
        input: str = "",
        seconds: float,
        cap: int,
    ) -> int | None:
        """Its exit code; None if it was stopped at a limit. Its output is in the home's spool."""
        home, program = self.home, self.launch.program
        (prompt := home.folder / "input").write_text(input, encoding="utf-8")
        with prompt.open("rb") as stdin, home.spool.open("ab") as stdout, home.stderr.open("ab") as stderr:
            process = await asyncio.create_subprocess_exec(
                *(str(program.binary), command, *enforced_arguments(**settings), *arguments),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=self.launch.sandbox.workspace,
                env={**program.environment, **home.marker, "CODEX_HOME": str(home.codex_home)},
                start_new_session=True,
            )
        exiting, deadline = asyncio.create_task(process.wait()), time.monotonic() + seconds
        try:
            while not exiting.done() and time.monotonic() < deadline and self.size() <= cap:
                await asyncio.wait([exiting], timeout=_POLL_SECONDS)
            return process.returncode
        finally:
            await asyncio.to_thread(end_processes, {home.name})
            await exiting


@asynccontextmanager
async def one_shot(settings: Settings, workspace: Path, options: Options) -> AsyncIterator[OneShot]:
    name = new_id("once")
    launch = plan_launch(settings, name, workspace, options)
    home = Home.create(settings.homes, launch.program)
    try:
        home.furnish(launch)
        yield OneShot(home, launch)
    finally:
        await asyncio.to_thread(discard_homes, [home.folder])
        await asyncio.to_thread(remove_tree, settings.session_folder(name))

"""Runs one shell command in a session's sandbox, without a thread or a model."""

import asyncio
import subprocess
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.codex.config import ENFORCED
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.process import discard_homes


@dataclass(frozen=True)
class Finished:
    # None if its time ran out.
    exit_code: int | None
    last_output: str


async def run_sandboxed(homes: Path, launch: Launch, command: str, timeout: float) -> Finished:
    """Nothing that it started is left. If the server dies, the next one ends it with the other orphans."""
    program, workspace = launch.program, launch.sandbox.workspace
    home = Home.create(homes, program)
    try:
        home.furnish(launch)
        profile = home.profile if launch.sandbox.profile() else ":danger-full-access"
        overrides = [word for key, value in ENFORCED.items() for word in ("-c", f"{key}={value}")]
        with home.stderr.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *(str(program.binary), "sandbox", *overrides, "-P", profile, "-C", str(workspace)),
                *("--", "/bin/sh", "-c", command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=home.codex_home,
                env={**program.environment, **home.marker, "CODEX_HOME": str(home.codex_home)},
                start_new_session=True,
            )
        try:
            return Finished(await asyncio.wait_for(process.wait(), timeout), home.stderr_tail())
        except TimeoutError:
            return Finished(None, home.stderr_tail())
    finally:
        await asyncio.shield(asyncio.to_thread(discard_homes, [home.folder]))

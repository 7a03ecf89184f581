"""Fails a turn whose sandbox cannot start. Left alone, Codex would complete it with nothing run."""

from pathlib import Path

from turnkeeper.codex.launch import Launch
from turnkeeper.codex.probe import PROBE, passed, sandboxed
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.redaction import error_excerpt
from turnkeeper.sessions.link import Link, Refused

# What decides it is the kernel, the binary and the bubblewrap on PATH, so one pass holds for every
# session of this process. A failure is not remembered: the next turn sees a repair.
_proven: set[tuple[Path, str]] = set()


async def require_sandbox(link: Link, launch: Launch) -> None:
    program = (launch.program.binary, launch.program.environment["PATH"])
    if program in _proven or launch.sandbox.permissions == "full-access":
        return
    limit = link.seat.rt.settings.request_timeout
    try:
        result = await link.call(
            "command/exec", **sandboxed(PROBE, launch.sandbox.workspace, link.home.profile, limit / 2)
        )
    except Refused as error:
        # A config that Codex cannot load is refused here first, and is no fault of the sandbox.
        if "config" in error.problem.detail.lower():
            raise
        raise TurnkeeperError.of("sandbox_unavailable", error.problem.detail) from error
    if not passed(result["exitCode"], result["stdout"]):
        detail = f"A test command exited with {result['exitCode']}. {error_excerpt(result['stderr'])}"
        raise TurnkeeperError.of("sandbox_unavailable", detail.strip())
    _proven.add(program)

"""Has Codex itself judge the user's config, so that a fault is named by its own file and line."""

import asyncio
import contextlib
import tempfile
from functools import lru_cache
from pathlib import Path

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.launch import Program
from turnkeeper.process.running import run_program
from turnkeeper.redaction import error_excerpt

TIMEOUT_SECONDS = 10
MAX_REMEMBERED = 64

# By the arguments of `_find_fault`. Every turn asks, and must not wait for a thread to be told the same.
_faults: dict[tuple[Path, Path, str, Path], str | None] = {}


async def require_valid_config(program: Program, private_folder: Path) -> None:
    """Raise if Codex refuses the user's config.toml. It is asked once for each version of the file."""
    path = program.user_home / "config.toml"
    if not path.exists():
        return
    key = (program.binary, path, path.read_text(encoding="utf-8-sig"), private_folder)
    if key not in _faults:
        fault = await asyncio.to_thread(_find_fault, *key)
        if len(_faults) >= MAX_REMEMBERED:
            _faults.clear()
        _faults[key] = fault
    if fault := _faults[key]:
        raise TurnkeeperError.of("codex_config_invalid", fault)


# Requests that arrive together queue for threads, and those at the back find the answer here.
@lru_cache(maxsize=1)
def _find_fault(binary: Path, path: Path, text: str, private_folder: Path) -> str | None:
    """Ask Codex what is wrong with a config.

    None also if Codex gives no verdict, as an older one does: the turn then reports any fault.
    """
    with tempfile.TemporaryDirectory(dir=private_folder, prefix=".config-") as scratch:
        home = Path(scratch).resolve()
        (home / path.name).write_text(text, encoding="utf-8")
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            environment = {"HOME": str(home), "CODEX_HOME": str(home)}
            command = (binary, "app-server", "--print-startup-config")
            verdict = run_program(command, environment, home, TIMEOUT_SECONDS)
            fault = msgspec.json.decode(verdict.stdout)["error"]["data"]
            # Files that the config names by a relative path are not in the scratch home.
            if fault["reason"] == "configLoad" and (fault["line"] or str(home) not in fault["detail"]):
                detail = fault["detail"].replace(str(home), str(path.parent))
                return error_excerpt(detail if fault["line"] else f"{path}: {detail}")
    return None

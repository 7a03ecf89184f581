"""Has Codex itself judge the user's config, so that a fault is named by its own file and line."""

import contextlib
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.launch import Program
from turnkeeper.redaction import error_excerpt

TIMEOUT_SECONDS = 10


def require_valid_config(program: Program, private_folder: Path) -> None:
    path = program.user_home / "config.toml"
    if path.exists() and (
        fault := _fault(program.binary, path, path.read_text(encoding="utf-8-sig"), private_folder)
    ):
        raise TurnkeeperError.of("codex_config_invalid", fault)


@lru_cache(maxsize=64)
def _fault(binary: Path, path: Path, text: str, private_folder: Path) -> str | None:
    """None also if Codex gives no verdict, as an older one does: the turn then reports any fault."""
    with tempfile.TemporaryDirectory(dir=private_folder, prefix=".config-") as scratch:
        home = Path(scratch).resolve()
        (home / path.name).write_text(text, encoding="utf-8")
        with contextlib.suppress(OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
            verdict = subprocess.run(
                [binary, "app-server", "--print-startup-config"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd=home,
                env={"HOME": str(home), "CODEX_HOME": str(home)},
                timeout=TIMEOUT_SECONDS,
            )
            fault = msgspec.json.decode(verdict.stdout)["error"]["data"]
            # Files that the config names by a relative path are not in the scratch home.
            if fault["reason"] == "configLoad" and (fault["line"] or str(home) not in fault["detail"]):
                detail = fault["detail"].replace(str(home), str(path.parent))
                return error_excerpt(detail if fault["line"] else f"{path}: {detail}")
    return None

"""Has Codex itself judge the user's config, so that a fault is named by its own file and line."""

import asyncio
import contextlib
import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path

import msgspec
import tomli_w
from msgspec import Struct

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.config import FILE_KEYS, make_paths_absolute
from turnkeeper.codex.user_config import UserCodex, list_config_files
from turnkeeper.process.running import run_program
from turnkeeper.redaction import error_excerpt

TIMEOUT_SECONDS = 10
MAX_REMEMBERED = 64
# Stands for the copy that Codex judged, in its words.
_SCRATCH_FILE = "<config>"

# Every turn asks, and must not wait for a thread to be told the same. A fault is not remembered: it
# may be in a file that the config names.
_accepted: set[tuple[Path, UserCodex]] = set()


class _Fault(Struct):
    reason: str
    detail: str
    line: int | None = None


def explain_refusal(detail: str, source: Path) -> TurnkeeperError:
    """Return the error for a setting that Codex refused, whether it is ours or from `source`."""
    if "by requirements" in detail or "(set by " in detail:
        # What Codex would fall back on is a dump of its own structures.
        detail = re.sub(r"; falling back to required value .*\. Details:", ":", detail)
        return TurnkeeperError.of("codex_policy_refused", detail)
    return TurnkeeperError.of(
        "codex_config_invalid", f"Codex refused the config made from {source}. {detail}"
    )


async def require_valid_config(binary: Path, user: UserCodex, private_folder: Path) -> None:
    """Raise if Codex refuses the user's config. It is asked once for each version that it accepts."""
    if not user.config or (binary, user) in _accepted:
        return
    await asyncio.to_thread(_check, binary, user, private_folder)
    if len(_accepted) >= MAX_REMEMBERED:
        _accepted.clear()
    _accepted.add((binary, user))


def _check(binary: Path, user: UserCodex, private_folder: Path) -> None:
    config = make_paths_absolute(user)
    files = list_config_files(user.home, user.profile)
    for key in FILE_KEYS:
        if isinstance(path := config.get(key), str) and not os.path.isfile(path):
            raise TurnkeeperError.of("codex_config_invalid", f"`{key}` names {path}, which is not a file.")
    try:
        _ask_codex(binary, tomli_w.dumps(config), private_folder)
    except _Refused as refusal:
        # Only a file as the user wrote it gives the right line.
        for file in filter(os.path.isfile, files):
            try:
                _ask_codex(binary, file.read_text(encoding="utf-8-sig"), private_folder)
            except _Refused as own:
                if own.fault.line:
                    detail = error_excerpt(own.fault.detail.replace(_SCRATCH_FILE, str(file)))
                    raise TurnkeeperError.of("codex_config_invalid", detail) from None
        detail = re.sub(rf"{_SCRATCH_FILE}(:\d+)*", str(files[-1]), refusal.fault.detail)
        raise explain_refusal(error_excerpt(detail), files[-1]) from None


class _Refused(Exception):
    def __init__(self, fault: _Fault) -> None:
        self.fault = fault


# Requests that arrive together queue for threads, and those at the back find an acceptance here.
@lru_cache(maxsize=MAX_REMEMBERED)
def _ask_codex(binary: Path, text: str, private_folder: Path) -> None:
    """Raise `_Refused` if Codex finds a fault in a config.

    If Codex gives no verdict, as an older one does, the turn reports any fault.
    """
    with tempfile.TemporaryDirectory(dir=private_folder, prefix=".config-") as scratch:
        home = Path(scratch).resolve()
        (home / "config.toml").write_text(text, encoding="utf-8")
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            environment = {"HOME": str(home), "CODEX_HOME": str(home)}
            command = (binary, "app-server", "--print-startup-config")
            verdict = run_program(command, environment, home, TIMEOUT_SECONDS)
            fault = msgspec.convert(msgspec.json.decode(verdict.stdout)["error"]["data"], _Fault)
            if fault.reason == "configLoad":
                fault.detail = fault.detail.replace(str(home / "config.toml"), _SCRATCH_FILE)
                raise _Refused(fault)

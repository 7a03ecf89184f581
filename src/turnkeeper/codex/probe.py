"""Commands that show whether Codex's sandbox starts, and hides what it must. Codex itself reports neither."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.process.running import Finished
from turnkeeper.redaction import error_excerpt

PROBE_WORD = "sandboxed"
PROBE = ("/bin/sh", "-c", f"echo {PROBE_WORD}")
_READ_EACH = ("/bin/sh", "-c", '/bin/cat "$1" && shift && { /bin/cat "$@" 2>/dev/null || true; }', "sh")


def build_exec_params(command: tuple[str, ...], folder: Path, profile: str, seconds: float) -> dict[str, Any]:
    """Return the parameters of `command/exec`."""
    return {
        "command": command,
        "cwd": str(folder),
        "permissionProfile": profile,
        "timeoutMs": int(seconds * 1000),
    }


def probe_passed(exit_code: int | None, stdout: str) -> bool:
    return exit_code == 0 and stdout.strip() == PROBE_WORD


def probe_globs(folders: Sequence[Path], temporary: Path, run: Callable[[Sequence[str]], Finished]) -> None:
    """Raise `sandbox_unavailable` unless a command reads a new file in `temporary`, and none in `folders`.

    The profile must be written already, so that only its globs can cover these files.
    """
    with contextlib.ExitStack() as cleanup:

        def write(folder: Path, text: str) -> str:
            file = cleanup.enter_context(
                tempfile.NamedTemporaryFile(dir=folder, prefix=".probe-", buffering=0)
            )
            file.write(text.encode())
            return file.name

        beneath = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=folders[-1], prefix=".probe-")))
        covered = [write(folder, " exposed") for folder in (*folders, beneath)]
        ran = run([*_READ_EACH, write(temporary, PROBE_WORD), *covered])
    if b"exposed" in ran.stdout:
        detail = f"Codex's sandbox let a test command read a hidden file in {folders[0]}."
        hint = "Use the bundled Codex, and a data folder whose path is plain ASCII."
        raise TurnkeeperError.of("sandbox_unavailable", detail, hint=hint)
    if not probe_passed(ran.exit_code, ran.stdout.decode(errors="replace")):
        reason = error_excerpt(ran.stderr.decode(errors="replace"))
        detail = f"A test command could not read a file in {temporary}. {reason}"
        raise TurnkeeperError.of("sandbox_unavailable", detail.strip())

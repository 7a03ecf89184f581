"""A command that shows whether Codex's sandbox starts. Codex itself only tells the model when it does not."""

from pathlib import Path
from typing import Any

PROBE_WORD = "sandboxed"
PROBE = ("/bin/sh", "-c", f"echo {PROBE_WORD}")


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

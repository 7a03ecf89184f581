"""Keeps the user's hooks from starting in the workspace.

Codex runs them there, outside the sandbox, where `python -m` or `npm run` would load the agent's code.
It has no setting for the folder, but runs each hook with $SHELL. So it gets a shell that leaves first.
"""

import os
from pathlib import Path

from turnkeeper.files import replacing

_NAME = "hook-shell"
# An MCP server inherits SHELL too, but no CODEX_HOME, and so stays where it is.
_SCRIPT = b"""\
#!/bin/sh
cd "${CODEX_HOME:-.}" || exit
export SHELL="${TURNKEEPER_SHELL:-/bin/sh}"
exec "$SHELL" "$@"
"""


def build_hook_variables(tools: Path, users_shell: str) -> dict[str, str]:
    """Return the variables that have Codex run hooks through the script in `tools`."""
    return {"SHELL": str(tools / _NAME), "TURNKEEPER_SHELL": users_shell}


def write_hook_shell(tools: Path) -> None:
    path = tools / _NAME
    if not path.exists() or path.read_bytes() != _SCRIPT:
        with replacing(path, durable=False) as draft:
            draft.write(_SCRIPT)
            os.fchmod(draft.fileno(), 0o700)

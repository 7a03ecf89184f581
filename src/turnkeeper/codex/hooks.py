"""Keeps the user's hooks from running the agent's code outside the sandbox.

Codex runs them outside, in the workspace. It has no setting for either, but runs each hook with $SHELL.
So it gets a shell that hands the hook to `hook_runner.py`.
"""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from turnkeeper.codex import hook_runner
from turnkeeper.codex.user_config import Table
from turnkeeper.files import replacing, write_private
from turnkeeper.sandbox.policy import SandboxPolicy

_NAME = "hook-shell"
# An MCP server inherits SHELL too, but no CODEX_HOME, and so stays where it is.
_SCRIPT = b"""\
#!/bin/sh
cd "${CODEX_HOME:-.}" || exit
export SHELL="${TURNKEEPER_SHELL:-/bin/sh}"
[ -n "$CODEX_HOME" ] && [ -f ../run-hook ] && exec /bin/sh ../run-hook "$SHELL" "$@"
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


def write_hook_plan(home: Path, tools: Path, policy: SandboxPolicy, enter: Sequence[str]) -> None:
    """Say where one Codex's hooks run. `enter` runs the command that follows it in the sandbox."""
    plan = hook_runner.Plan(
        agents=[str(path) for path in (policy.root, policy.temporary, *policy.writable)],
        private=[str(path) for path in (*policy.hidden, *policy.protected)],
        enter=list(enter),
        bwrap=str(tools / "bwrap") if sys.platform == "linux" else None,
    )
    runner = shlex.join((sys.executable, "-I", "-S", hook_runner.__file__, json.dumps(plan)))
    write_private(home / "run-hook", os.fsencode(f'exec {runner} "$@"\n'), durable=False)


def route_notify(config: Table, tools: Path) -> Table:
    """Have the `notify` program run as a hook does. Codex starts it with no shell, and adds an argument."""
    words = config.get("notify")
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        return config
    # Not the user's shell, which may be fish.
    shell = ("/usr/bin/env", "TURNKEEPER_SHELL=/bin/sh", str(tools / _NAME))
    return {**config, "notify": [*shell, "-c", f'exec {shlex.join(words)} "$0"']}

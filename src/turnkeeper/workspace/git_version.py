"""The oldest git that can be run safely."""

import re
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.process.running import run_program

# Older ones ignore GIT_CONFIG_COUNT, with which we turn off a repository's hooks and filters.
MIN_GIT = (2, 31)
TIMEOUT_SECONDS = 60


def require_git_version(git: str) -> str:
    """Return the version of a git binary. Raises `git_failed` if it is too old."""
    needed = f"git {MIN_GIT[0]}.{MIN_GIT[1]} or newer"
    said = run_program([git, "--version"], {"LC_ALL": "C"}, Path("/"), TIMEOUT_SECONDS).stdout
    found = re.match(r"git version ((\d+)\.(\d+)\S*)", said.decode(errors="replace"))
    if found and (int(found[2]), int(found[3])) >= MIN_GIT:
        return found[1]
    has = f"is version {found[1]}" if found else "does not say its version"
    raise TurnkeeperError.of(
        "git_failed", f"{git} {has}; Turnkeeper needs {needed}.", hint=f"Install {needed}."
    )

"""The interface of the two ways to apply a sandbox policy to Codex's commands."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from turnkeeper.codex.launch import Launch
from turnkeeper.codex.user_config import Table
from turnkeeper.sandbox.instance import Sandbox


@dataclass(frozen=True)
class Confinement:
    """The parts of Codex's config that hold its commands to a policy."""

    # None if Codex is to set no limits of its own.
    profile: Table | None
    # What Codex adds to the environment of each command.
    variables: Mapping[str, str]
    mcp_servers: Table


class Backend(Protocol):
    # The name of the place where Codex runs a thread's commands, patches and file reads.
    environment_id: str

    def confine(self, launch: Launch, sandbox: Sandbox, skills: tuple[Path, ...]) -> Confinement:
        """Set up what a Codex needs before its first thread. Commands must be able to read `skills`."""

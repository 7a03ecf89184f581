"""What Turnkeeper must know of an agent program in order to run it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnkeeper.api.agents import AgentSettings
from turnkeeper.api.options import Options


@dataclass(frozen=True)
class Abilities:
    """What an agent can do that its answer to `initialize` does not tell."""

    steer_method: str | None
    # Whether its conversation outlasts its process.
    keeps_conversation: bool
    # Whether its model calls pass the gateway.
    metered: bool
    # Commands run as the agent's own user, in its sandbox, so one that is approved can tamper with it.
    advisory_approvals: bool = True


@dataclass(frozen=True)
class SessionContext:
    """What an agent's configuration depends on."""

    options: Options
    workspace: Path
    model: str | None
    # Whether the user trusts the repository's settings, and which of them it has.
    trusted: bool
    repository_settings: tuple[Path, ...]
    # A clone or a confined session is never trusted.
    can_be_trusted: bool


@dataclass(frozen=True)
class Configuration:
    """What a built-in agent adds to its settings for one session."""

    env: dict[str, str] = field(default_factory=dict)
    # Files for its home: settings, which it cannot change, and state, which it can.
    files: dict[str, str] = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    # For `session/new`, and whatever else opens a conversation.
    meta: dict[str, Any] | None = None
    # The names of the repository's instruction files, if it does not read those itself.
    unread_instructions: tuple[str, ...] = ()
    # A message for each thing that it goes without.
    ignored: tuple[str, ...] = ()


class Agent:
    """An agent that its settings describe in full. A built-in one knows more."""

    install: str | None = None
    steer_method: str | None = None
    # The mode in which it asks before it acts. It is set whenever a conversation is opened.
    mode: str | None = None
    skills_folder: str | None = None
    takes_effort = False
    # Whether it can be told to leave a repository's settings alone.
    can_distrust = False
    # The caller's variables that would take it past the gateway, as globs.
    unwanted_variables: tuple[str, ...] = ()

    def __init__(self, name: str, settings: AgentSettings) -> None:
        self.name = name
        self.settings = settings

    @property
    def title(self) -> str:
        return self.name

    @property
    def abilities(self) -> Abilities:
        return Abilities(self.steer_method, bool(self.settings.conversation), bool(self.settings.api))

    @property
    def takes_model(self) -> bool:
        return self.needs_model

    @property
    def needs_model(self) -> bool:
        settings = self.settings
        texts = (*(settings.command or ()), *settings.env.values(), *settings.files.values())
        return any("{model}" in text for text in texts)

    @property
    def instruction_names(self) -> tuple[str, ...]:
        """The files that it looks for in each folder, from the workspace up to the nearest `.git`."""
        own = self.settings.instructions_file
        return (Path(own).name, "AGENTS.md") if own else ()

    def configure(self, context: SessionContext) -> Configuration:
        return Configuration()

    def find_subscription(self, shell: Mapping[str, str]) -> str | None:
        """Return where the user has a subscription's login for it, if anywhere."""
        return None

    def read_trust(self, folder: Path, shell: Mapping[str, str]) -> bool:
        """Tell whether the user has trusted a folder in the agent itself."""
        return False

    def locate_user_instructions(self, shell: Mapping[str, str]) -> Path | None:
        return None

"""An `[agents.NAME]` table of the settings."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.options import VariableName, VariableValue
from turnkeeper.api.patterns import matching

ApiName = Literal["anthropic", "gemini", "openai"]


class AgentSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Adds an agent, or changes a built-in one. docs/agent-setup.md explains each key."""

    command: Annotated[list[VariableValue], Meta(min_length=1)] | None = None
    api: ApiName | None = None
    base_url: Annotated[str, matching(r"^https?://[^\s/]", "an http:// or https:// URL")] | None = None
    key_env: VariableName | None = None
    model: str | None = None
    env: dict[VariableName, VariableValue] = {}
    home_env: VariableName | None = None
    files: dict[str, str] = {}
    instructions_file: str | None = None
    conversation: str | None = None
    repository_settings: list[str] = []
    trusted: list[Annotated[str, matching("^/", "an absolute path")]] = []

    def __post_init__(self) -> None:
        for text in (*self.files, self.instructions_file, self.conversation, *self.repository_settings):
            path = PurePosixPath("unset" if text is None else text)
            if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
                raise ValueError(f"{text!r} must be a relative path with no `..`")

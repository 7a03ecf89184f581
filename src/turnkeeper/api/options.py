"""What a caller can set on a session, at creation or between turns."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.patterns import explain_validation_error, matching
from turnkeeper.api.sizes import Size

Permissions = Literal["read-only", "workspace-write", "full-access"]
Seconds = Annotated[float, Meta(gt=0)]
Tokens = Annotated[int, Meta(gt=0)]
Processes = Annotated[int, Meta(gt=0, le=1 << 22, description="Threads count too")]
VariableName = Annotated[
    str, matching(r"^[A-Za-z_][A-Za-z0-9_]*\Z", "a name of letters, digits and `_`, with no digit first")
]
VariableValue = Annotated[str, matching(r"^[^\x00]*$", "text with no NUL")]
Label = Annotated[str, matching(r"^[^\x00]*$", "text with no NUL", max_length=512)]
ProfileName = Annotated[
    str, matching(r"^[A-Za-z0-9_-]+\Z", "a name of letters, digits, `-` and `_`", max_length=128)
]

AgentName = Annotated[
    str,
    matching(
        r"^(?!(action|inspect|text)\Z)[a-z][a-z0-9_-]*\Z",
        "an agent's name, of small letters, digits, `-` and `_`, and not that of a built-in runner",
        max_length=64,
    ),
]

CODEX = "codex"

_TABLES = ("env", "secrets", "mcp_servers", "metadata")


class Skill(Struct, frozen=True, forbid_unknown_fields=True):
    """A skill that is given inline.

    With no `description`, `instructions` is a whole SKILL.md, front matter included.
    """

    name: Annotated[str, matching(r"\w", "a name with a letter or a digit", max_length=64)]
    instructions: str
    description: Annotated[str, Meta(min_length=1, max_length=1024)] | None = None
    files: dict[str, str] = {}
    binary_files: Annotated[dict[str, bytes], Meta(description="Other files, in base64")] | UnsetType = UNSET


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: Annotated[AgentName, Meta(description="The program that answers. It cannot be changed")] = CODEX
    model: Annotated[str | None, Meta(description="By default, the one in the agent's config")] = None
    effort: Annotated[str | None, Meta(description="Reasoning effort, such as `low` or `high`")] = None
    profile: Annotated[
        ProfileName | None, Meta(description="Lays NAME.config.toml over the Codex config")
    ] = None
    permissions: Permissions = "workspace-write"
    approvals: Literal["ask", "deny"] = "ask"
    allow: Annotated[list[str], Meta(description="Command prefixes that are approved beforehand")] = []
    network: bool = False
    allow_hosts: Annotated[
        list[str], Meta(description="HOST, HOST:PORT or *.DOMAIN, which commands may reach", max_length=1024)
    ] = []
    apps: Annotated[bool, Meta(description="Codex may use the ChatGPT account's connected apps")] = False
    confined: Annotated[bool, Meta(description="Commands read only the system and the workspace")] = False
    writable: Annotated[list[str], Meta(description="Folders beside the workspace")] = []
    readable: Annotated[list[str], Meta(description="Paths to show that are hidden by default")] = []
    env: Annotated[dict[VariableName, VariableValue], Meta(description="Variables for commands")] = {}
    secrets: Annotated[
        dict[VariableName, VariableValue], Meta(description="Redacted variables, of 8 characters or more")
    ] = {}
    shell: Annotated[
        dict[str, VariableValue] | None,
        Meta(description="The caller's environment, of which commands get what is not secret"),
    ] = None
    instructions: Annotated[str | None, Meta(description="Standing instructions for the model")] = None
    mcp_servers: Annotated[dict[str, dict[str, Any]], Meta(description="As in Codex's config.toml")] = {}
    skills: Annotated[
        list[Skill],
        Meta(description="Each has `name`, `description`, `instructions`, `files` and `binary_files`"),
    ] = []
    actions: Annotated[
        list[str], Meta(description="Declared actions: FILE, or FILE.ACTION", max_length=256)
    ] = []
    text_fallback: Annotated[bool, Meta(description="A plain model call may stand in for Codex")] = False
    metadata: Annotated[
        dict[Label, Label], Meta(max_length=64, description="Up to 64 strings, to filter by")
    ] = {}
    expires_after: Annotated[Seconds, Meta(description="Seconds without a turn")] | None = None
    token_budget: Annotated[Tokens, Meta(description="For all its turns")] | None = None
    max_memory: Annotated[
        Size | None, Meta(description="For all its commands: bytes, or a size such as `4G`")
    ] = None
    max_processes: Processes | None = None
    max_disk: Annotated[Size | None, Meta(description="For its worktree or clone, /tmp and caches")] = None


class NewOptions(Options, frozen=True, kw_only=True):
    """A new session's options. These three come from the caller's Codex config if they are left out."""

    permissions: Permissions | UnsetType = UNSET  # type: ignore[assignment]
    approvals: Literal["ask", "deny"] | UnsetType = UNSET  # type: ignore[assignment]
    network: bool | UnsetType = UNSET  # type: ignore[assignment]


class OptionChanges(TypedDict, total=False):
    """The fields of `Options`, as keyword arguments."""

    agent: str
    model: str | None
    effort: str | None
    profile: str | None
    permissions: Permissions
    approvals: Literal["ask", "deny"]
    allow: list[str]
    network: bool
    allow_hosts: list[str]
    apps: bool
    confined: bool
    writable: list[str]
    readable: list[str]
    env: Mapping[str, str | None]
    secrets: Mapping[str, str | None]
    shell: dict[str, str] | None
    instructions: str | None
    mcp_servers: Mapping[str, dict[str, Any] | None]
    skills: list[Skill]
    actions: list[str]
    text_fallback: bool
    metadata: Mapping[str, str | None]
    expires_after: float | None
    token_budget: int | None
    max_memory: int | str | None
    max_processes: int | None
    max_disk: int | str | None


def option_fields(source: Options) -> dict[str, Any]:
    """Return the options alone, also of a record that adds fields to them."""
    return {name: getattr(source, name) for name in Options.__struct_fields__}


def merge_options(options: Options, changes: Mapping[str, Any]) -> Options:
    """Return the options with the changes applied.

    A named option is replaced, except that tables are changed key by key, and null removes a key.
    """
    fields = option_fields(options)
    for name, value in changes.items():
        if name in _TABLES and isinstance(value, dict):
            value = {key: item for key, item in {**fields[name], **value}.items() if item is not None}
        fields[name] = value
    try:
        return msgspec.convert(msgspec.to_builtins(fields), Options)
    except msgspec.ValidationError as error:
        raise TurnkeeperError.of("invalid_request", f"options: {explain_validation_error(error)}") from error

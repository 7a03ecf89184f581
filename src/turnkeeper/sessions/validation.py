"""Refuses bad input before anything is stored."""

import shlex

import msgspec
import tomli_w

from turnkeeper.actions.environment import select_action_variables
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.nesting import MAX_VALUE_DEPTH, is_too_deep
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import ImagePart, Input, parts_of, text_of
from turnkeeper.codex.launch import user_codex
from turnkeeper.redaction import MIN_SECRET_LENGTH
from turnkeeper.settings import Settings
from turnkeeper.workspace.folders import usable_folder

# Codex's own limit.
MAX_PROMPT_CHARACTERS = 1 << 20


def invalid(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("invalid_request", detail)


def check_name(name: str | None) -> None:
    if name and name.startswith("ses_"):
        raise invalid("A name cannot begin with `ses_`, as ids do.")


def check_input(input: Input) -> None:
    text = text_of(input)
    if not text.strip() and not any(isinstance(part, ImagePart) for part in parts_of(input)):
        raise TurnkeeperError.of("prompt_empty", "The prompt has no text.")
    if len(text) > MAX_PROMPT_CHARACTERS:
        detail = f"The prompt has {len(text):,} characters; Codex takes {MAX_PROMPT_CHARACTERS:,}."
        raise TurnkeeperError.of("prompt_too_long", detail)


def checked_options(options: Options, settings: Settings) -> Options:
    """Return the options as they are kept: of the caller's shell, only what Codex or an action needs."""
    if settings.temporal:
        # A worker runs Codex with its own set-up, whatever machine the caller is on.
        options = msgspec.structs.replace(options, shell=None)
    for name, value in options.secrets.items():
        if len(value) < MIN_SECRET_LENGTH:
            raise invalid(f"The secret {name} is under {MIN_SECRET_LENGTH} characters, too short to redact.")
    for prefix in options.allow:
        try:
            words = shlex.split(prefix)
        except ValueError as error:
            raise invalid(f"The command prefix {prefix!r} cannot be parsed: {error}.") from error
        if not words:
            raise invalid("An empty command prefix would approve every command.")
    for name, server in options.mcp_servers.items():
        if ("command" in server) == ("url" in server):
            raise invalid(f"The MCP server {name!r} needs either `command` or `url`.")
        if is_too_deep(server, MAX_VALUE_DEPTH):
            raise invalid(f"The MCP server {name!r} is nested more than {MAX_VALUE_DEPTH} deep.")
        try:
            tomli_w.dumps(server)
        except (TypeError, ValueError) as error:
            raise invalid(
                f"The MCP server {name!r} has a value that TOML cannot hold, such as null."
            ) from error
    for folder in options.writable:
        usable_folder(folder, writing=True, data_folder=settings.home)
    for_actions = select_action_variables(settings, options)
    return (
        options
        if options.shell is None
        else msgspec.structs.replace(options, shell=user_codex(options).shell | for_actions)
    )

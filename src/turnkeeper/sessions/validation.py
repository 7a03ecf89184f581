"""Refuses bad input before anything is stored."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from turnkeeper.actions.environment import select_action_variables
from turnkeeper.agents.providers import select_for_agent
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.nesting import MAX_VALUE_DEPTH, is_too_deep
from turnkeeper.api.options import Options, merge_options
from turnkeeper.api.sessions import ImagePart, Input, parts_of, text_of
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.sandbox_plan import uses_bubblewrap
from turnkeeper.codex.variables import select_for_commands
from turnkeeper.redaction import MIN_SECRET_LENGTH
from turnkeeper.runtime.secrets import build_redactor
from turnkeeper.sandbox.gateway.hosts import HostPattern
from turnkeeper.sandbox.spec import TMP, VAR_TMP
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
        detail = f"The prompt has {len(text):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}."
        raise TurnkeeperError.of("prompt_too_long", detail)


def change_options(current: Options, changes: Mapping[str, Any], settings: Settings) -> Options:
    """Return a session's options with these changes, checked."""
    options = merge_options(current, changes)
    if options.agent != current.agent:
        detail = f"The session's agent is {current.agent}, and it cannot be changed to {options.agent}."
        hint = "Start another session. `handoff create` and `handoff resume --agent` carry the work over."
        raise TurnkeeperError.of("invalid_request", detail, hint=hint)
    return checked_options(options, settings)


def checked_options(options: Options, settings: Settings) -> Options:
    """Return the options as they are kept: of the caller's shell, only what the session uses."""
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
    _check_hosts_and_limits(options, settings)
    for folder in options.writable:
        usable_folder(folder, writing=True, data_folder=settings.home)
    options = msgspec.structs.replace(options, readable=_check_readable(options, settings))
    for_actions = select_action_variables(settings, options)
    if options.shell is None:
        return options
    # By name, since the caller may have a newer token than the one that the server redacts.
    offered = {name: value for name, value in options.shell.items() if name not in settings.token_variables}
    for_commands = select_for_commands(offered, build_redactor(settings, options))
    for_agents = user_codex(options).shell | select_for_agent(settings, options)
    return msgspec.structs.replace(options, shell=for_commands | for_agents | for_actions)


def _check_hosts_and_limits(options: Options, settings: Settings) -> None:
    """Refuse what only a sandbox of ours can enforce, where the session has none."""
    for text in options.allow_hosts:
        HostPattern.parse(text)
    for name in ("allow_hosts", "max_memory", "max_processes", "max_disk"):
        if not getattr(options, name):
            continue
        if options.permissions == "full-access":
            raise invalid(f"`{name}` needs a sandbox, and a session with full access has none.")
        if not uses_bubblewrap(settings):
            detail = f"`{name}` needs the `bubblewrap` sandbox, and this server uses the `codex` one."
            hint = "Leave it out; `--network` allows every host. Only Linux has `bubblewrap`."
            raise TurnkeeperError.of("invalid_request", detail, hint=hint)


def _check_readable(options: Options, settings: Settings) -> list[str]:
    """Return the real path of each `readable`."""
    for given in options.readable:
        if not os.path.isabs(given) or not os.path.exists(given):
            raise invalid(f"`readable` names {given!r}, which is not the absolute path of an existing file.")
        closed = {settings.home: "Turnkeeper's data folder", user_codex(options).home: "your Codex home"}
        for folder, name in closed.items():
            if Path(given).resolve().is_relative_to(folder):
                raise invalid(f"`readable` cannot open {given!r}, which is in {name}.")
        if (real := Path(given).resolve()) in (TMP, VAR_TMP, Path("/run")) or real.is_relative_to("/proc"):
            raise invalid(f"`readable` cannot open {given!r}, since a sandbox has its own.")
    return list(map(os.path.realpath, options.readable))

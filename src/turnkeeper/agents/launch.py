"""Everything that a session's agent is started with, worked out from its options and the settings."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.agents.base import Agent, Configuration, SessionContext
from turnkeeper.agents.conversation import conversation_folder
from turnkeeper.agents.definitions import find_agent
from turnkeeper.agents.instructions import read_users_instructions
from turnkeeper.agents.program import find_program, list_program_files
from turnkeeper.agents.providers import find_provider, list_key_variables, read_shell
from turnkeeper.agents.repository import (
    find_users_checkout,
    is_trusted,
    list_repository_settings,
    list_reserved,
)
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.advice import describe_withheld
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.codex.skills import SkillSet, choose_skills
from turnkeeper.codex.user_config import Table, table
from turnkeeper.sandbox.gateway.channel import NetworkRules
from turnkeeper.sandbox.gateway.meter import Provider
from turnkeeper.sandbox.limits import Limits
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.sandbox.private import find_user_folder
from turnkeeper.settings import Settings

_ONLY_FOR_CODEX = ("profile", "apps")
_NEVER_TRUSTED = "A clone or a `confined` session never trusts its repository."
_GATEWAY = (
    "Commands have no direct network. Other hosts are reached only through the proxy in $https_proxy, "
    "which asks the user or refuses if a host is not allowed yet."
)


@dataclass(frozen=True, kw_only=True)
class AgentLaunch:
    agent: Agent
    # How any command of this session runs. The agent runs as one of them.
    commands: Launch
    command: list[str]
    program_files: list[Path]
    variables: dict[str, str]
    model: str | None
    configuration: Configuration
    provider: Provider | None
    # The agent's own home, which is made anew at each start.
    home: Path
    conversation: Path
    instructions: str
    skills: SkillSet
    # The repository's settings that commands must not change.
    protected: tuple[Path, ...]
    # What they must not make either.
    reserved: tuple[Path, ...]
    # For `session/new`, and with a `sessionId` for `session/load`, `session/resume` and `session/fork`.
    session_params: dict[str, Any]
    # The names of the caller's variables that commands do not get.
    withheld: tuple[str, ...]
    # A message for each option or setting that the agent goes without.
    ignored: tuple[str, ...]

    @property
    def sandbox(self) -> SandboxPolicy:
        return self.commands.sandbox

    @property
    def limits(self) -> Limits:
        return self.commands.limits

    @property
    def network_rules(self) -> NetworkRules | None:
        return self.commands.network_rules

    @cached_property
    def fingerprint(self) -> str:
        # Not `protected` or `ignored`, which change with files that the agent itself may make.
        parts = (
            *(self.agent.settings, self.commands.sandbox_fingerprint, self.command, self.variables),
            *(self.model, self.configuration, self.provider, self.instructions, self.skills),
            self.session_params,
        )
        return hashlib.sha256(msgspec.json.encode(parts, enc_hook=str, order="sorted")).hexdigest()


def plan_agent_launch(settings: Settings, session_id: str, workspace: Path, options: Options) -> AgentLaunch:
    """Work out a session's launch. It raises if the agent cannot run."""
    agent = find_agent(settings, options.agent)
    commands = plan_launch(settings, session_id, workspace, options, needs_model=False)
    _require_sandbox(agent, commands.sandbox)
    # It has no folder that the session can write.
    search_path = commands.program.environment["PATH"]
    command = [str(find_program(agent, search_path)), *(agent.settings.command or ())[1:]]
    shell = read_shell(options)
    provider = find_provider(agent, shell)
    context = _read_context(agent, commands.sandbox, settings.session_folder(session_id), options)
    configuration = agent.configure(context)
    withheld = tuple(name for name in commands.withheld if name not in list_key_variables(agent))
    session_params: dict[str, Any] = {
        "cwd": str(workspace),
        "mcpServers": [
            _describe_server(name, server, commands.variables)
            for name, server in options.mcp_servers.items()
            if server.get("enabled") is not False
        ],
    }
    if configuration.meta:
        session_params["_meta"] = configuration.meta
    return AgentLaunch(
        agent=agent,
        commands=commands,
        command=command,
        program_files=list_program_files(command, search_path),
        variables=_choose_variables(agent, commands.variables),
        model=context.model,
        configuration=configuration,
        provider=provider,
        home=settings.session_folder(session_id) / "agent",
        conversation=conversation_folder(settings, session_id),
        instructions=_combine_instructions(agent, commands.sandbox, options, withheld),
        skills=choose_skills(options.skills if agent.skills_folder else [], Path(os.devnull)),
        protected=context.repository_settings if context.trusted or not commands.sandbox.worktree else (),
        reserved=list_reserved(agent, commands.sandbox),
        session_params=session_params,
        withheld=withheld,
        ignored=(*_list_ignored(agent, context), *configuration.ignored),
    )


def _require_sandbox(agent: Agent, policy: SandboxPolicy) -> None:
    if not policy.bubblewrap and policy.permissions != "full-access":
        detail = (
            f"{agent.title} runs its commands itself, so it needs the `bubblewrap` sandbox, "
            "and this server uses the `codex` one."
        )
        hint = "Run the server on Linux, or go without a sandbox: `--permissions full-access`."
        raise TurnkeeperError.of("agent_unsupported", detail, hint=hint)


def _read_context(
    agent: Agent, policy: SandboxPolicy, session_folder: Path, options: Options
) -> SessionContext:
    checkout = find_users_checkout(policy, session_folder)
    found = list_repository_settings(agent, policy.workspace)
    can_be_trusted = checkout is not None and not policy.confined
    trusted = can_be_trusted and is_trusted(agent, checkout, read_shell(options))
    if found and not trusted and not agent.can_distrust:
        detail = f"{agent.title} would obey {found[0]}, which can run programs, and it is not trusted."
        hint = f"Read it, and add the repository to `trusted` under [agents.{agent.name}]."
        raise TurnkeeperError.of("agent_unsupported", detail, hint=hint if can_be_trusted else _NEVER_TRUSTED)
    model = options.model or agent.settings.model
    if model is None and agent.needs_model:
        hint = f"Pass --model, or set `model` under [agents.{agent.name}]."
        raise TurnkeeperError.of("invalid_request", f"{agent.title} needs a model.", hint=hint)
    return SessionContext(options, policy.workspace, model, trusted, found, can_be_trusted)


def _choose_variables(agent: Agent, offered: Mapping[str, str]) -> dict[str, str]:
    unwanted = [*agent.unwanted_variables, *list_key_variables(agent)]
    if agent.settings.home_env is None:
        # These would lead it out of the HOME that it is given.
        unwanted.append("XDG_*_HOME")
    return {
        name: value
        for name, value in offered.items()
        if not any(fnmatchcase(name, pattern) for pattern in unwanted)
    }


def _combine_instructions(
    agent: Agent, policy: SandboxPolicy, options: Options, withheld: tuple[str, ...]
) -> str:
    parts = []
    shell = read_shell(options)
    # A confined session gets nothing of the user that the server runs as.
    if not policy.confined and (path := agent.locate_user_instructions(shell)):
        parts.append(read_users_instructions(path, find_user_folder(shell, "HOME", "")))
    parts += [options.instructions or "", _describe_sandbox(policy), describe_withheld(withheld)]
    return "\n\n".join(filter(None, parts))


def _describe_sandbox(policy: SandboxPolicy) -> str:
    if not policy.bubblewrap:
        return ""
    places = ("the workspace", *map(str, policy.writable)) if policy.write_roots else ()
    sentences = [f"You run in a sandbox, and can write only to {', '.join((*places, '/tmp'))}."]
    if places and not policy.worktree:
        sentences.append("`.git` is read-only, so leave your changes uncommitted.")
    if not policy.network:
        sentences.append(_GATEWAY)
    return " ".join(sentences)


def _describe_server(name: str, server: Table, variables: Mapping[str, str]) -> dict[str, Any]:
    """Translate an MCP server from the form of Codex's config to ACP's."""

    def list_pairs(key: str) -> list[dict[str, str]]:
        return [{"name": name, "value": str(value)} for name, value in table(server, key).items()]

    if "url" in server:
        return {"type": "http", "name": name, "url": server["url"], "headers": list_pairs("http_headers")}
    # ACP wants an absolute path.
    command = shutil.which(str(server["command"]), path=variables["PATH"]) or server["command"]
    return {"name": name, "command": command, "args": server.get("args", []), "env": list_pairs("env")}


def _list_ignored(agent: Agent, context: SessionContext) -> Iterator[str]:
    obeyed = {
        "model": agent.takes_model,
        "effort": agent.takes_effort,
        "instructions": bool(agent.settings.instructions_file),
        "skills": bool(agent.skills_folder),
        **dict.fromkeys(_ONLY_FOR_CODEX, False),
    }
    for name, is_obeyed in obeyed.items():
        if getattr(context.options, name) and not is_obeyed:
            yield f"{agent.title} does not take the option `{name}`."
    if context.repository_settings and not context.trusted:
        names = ", ".join(dict.fromkeys(path.name for path in context.repository_settings))
        advice = f"Trust it in {agent.title} itself, or under [agents.{agent.name}]."
        yield (
            f"{agent.title} goes without the settings and hooks in {names}, since the repository is not "
            f"trusted. {advice if context.can_be_trusted else _NEVER_TRUSTED}"
        )

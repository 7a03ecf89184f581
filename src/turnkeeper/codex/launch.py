"""Everything that a session's Codex is started with, worked out from its options and the user's set-up."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import msgspec

from turnkeeper.actions.environment import list_declared_variables
from turnkeeper.api.options import Options
from turnkeeper.codex.advice import describe_withheld, permission_advice
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.config import (
    build_base_config,
    build_catalogue_arguments,
    build_disabling_arguments,
    build_tool_arguments,
)
from turnkeeper.codex.config_keys import explain_unobeyed
from turnkeeper.codex.config_reach import require_out_of_reach
from turnkeeper.codex.hooks import build_hook_variables
from turnkeeper.codex.layers import Layers, read_layers
from turnkeeper.codex.limits import plan_limits, plan_network_rules
from turnkeeper.codex.login import identify_login
from turnkeeper.codex.mcp_servers import McpServers, explain_unsafe_server, list_unsafe_servers, place_servers
from turnkeeper.codex.rules import NO_ASKING, has_other_rules
from turnkeeper.codex.sandbox_plan import build_policy, list_stores, shared_skills_folder
from turnkeeper.codex.skills import SkillSet, choose_skills
from turnkeeper.codex.trusted_path import build_trusted_path, bwrap_of, tools_folder
from turnkeeper.codex.user_config import Table, UserCodex, table
from turnkeeper.codex.variables import bypass_proxy_on_loopback, plan_variables
from turnkeeper.codex.workspace_link import LINK_ADVICE, choose_cwd
from turnkeeper.redaction import Redactor
from turnkeeper.sandbox.gateway.channel import NetworkRules
from turnkeeper.sandbox.gateway.hosts import HostPattern
from turnkeeper.sandbox.limits import Limits
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import Settings

MAX_PLANS = 256
_PLANS: WeakKeyDictionary[UserCodex, dict[str, "Launch"]] = WeakKeyDictionary()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=str, order="sorted")).hexdigest()


@dataclass(frozen=True)
class Program:
    """What is fixed once the process runs. A spare serves only a session whose program is equal."""

    binary: Path
    environment: dict[str, str]
    config: Table
    user_home: Path
    login_digest: str
    arguments: tuple[str, ...] = ()
    # Given to an app-server in place of the saved login.
    api_key: str | None = None

    @cached_property
    def key(self) -> str:
        return _digest(self)


@dataclass(frozen=True)
class Launch:
    """All that a session's Codex is started with."""

    program: Program
    sandbox: SandboxPolicy
    # The workspace as Codex is told of it.
    cwd: Path
    rollouts: Path
    skills: SkillSet
    # Where the skills are written, if not in the Codex's own home.
    skills_parent: Path | None
    # For commands.
    variables: dict[str, str]
    # For `thread/start`, `thread/resume` and `thread/fork`.
    thread: dict[str, Any]
    effort: str | None
    # The names of the caller's variables that commands do not get.
    withheld: tuple[str, ...] = ()
    mcp_servers: McpServers = field(default_factory=McpServers)
    # The `dynamicTools` that we answer.
    tools: list[dict[str, Any]] = field(default_factory=list)
    # The user's config and a trusted repository's, merged, for the keys that we apply ourselves.
    config: Table = field(default_factory=dict)
    # A message for each setting in them that the session does not obey.
    unobeyed: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    # None if commands do not go through the gateway.
    network_rules: NetworkRules | None = None

    @property
    def instructions_digest(self) -> str:
        return _digest(self.thread["developerInstructions"])[:32]

    @cached_property
    def fingerprint(self) -> str:
        return _digest(replace(self, network_rules=None), self._forwarded_hosts)

    @cached_property
    def sandbox_fingerprint(self) -> str:
        """Differs when commands need another sandbox, whichever agent runs them."""
        return _digest(self.sandbox, self.limits, self._forwarded_hosts)

    @property
    def _forwarded_hosts(self) -> list[str]:
        # The gateway takes new rules as it runs, which spares the session's servers. But one of those
        # could hold a port that is now to be forwarded.
        hosts = self.network_rules.allow_hosts if self.network_rules else ()
        return [text for text in hosts if HostPattern.parse(text).is_localhost]

    def allowing(self, granted_hosts: Iterable[str]) -> Self:
        """Return this launch with the hosts that a person has approved for the session."""
        return replace(self, network_rules=self.network_rules and self.network_rules.allowing(granted_hosts))


def user_codex(options: Options) -> UserCodex:
    return UserCodex.load(
        os.environ if options.shell is None else options.shell, options.mcp_servers, options.profile
    )


def plan_sandbox(
    settings: Settings, session_id: str, workspace: Path, options: Options, user: UserCodex | None = None
) -> SandboxPolicy:
    folder = settings.session_folder(session_id)
    return build_policy(settings, folder, workspace, options, user or user_codex(options))


def plan_launch(
    settings: Settings,
    session_id: str,
    workspace: Path,
    options: Options,
    *,
    needs_model: bool = True,
    folder: Path | None = None,
) -> Launch:
    """Work out a session's launch. `folder` takes the files that would go in the session's own."""
    user = user_codex(options)
    binary = find_codex(settings.codex)
    if needs_model:
        user.require_login()
    options = _drop_declared_variables(settings, options)
    # Each turn needs it twice, and working it out takes milliseconds.
    layers = read_layers(user, workspace)
    from_other_configs = (
        has_other_rules(workspace, user),
        build_tool_arguments(user, layers, options, workspace),
        [layer for layer in layers.all if layer.source != "user"],
    )
    key = _digest(
        settings, session_id, folder, workspace, options, binary, from_other_configs, list_stores(options)
    )
    plans = _PLANS.setdefault(user, {})
    if key not in plans:
        if len(plans) >= MAX_PLANS:
            plans.clear()
        plans[key] = _plan(
            settings, folder or settings.session_folder(session_id), workspace, options, user, layers, binary
        )
    if needs_model:
        # Not with the plan, since a link can change.
        require_out_of_reach(user, layers, plans[key].sandbox)
    return plans[key]


def _drop_declared_variables(settings: Settings, options: Options) -> Options:
    """Take out what is for services and agents, or a command could go around an approval or a budget."""
    agents_keys = (agent.key_env for agent in settings.agents.values())
    private = (options.shell or {}).keys() & {*list_declared_variables(settings), *agents_keys}
    if not options.shell or not private:
        return options
    shell = {name: value for name, value in options.shell.items() if name not in private}
    return msgspec.structs.replace(options, shell=shell)


def plan_standalone(settings: Settings, session_id: str, workspace: Path, options: Options) -> Launch:
    """Work out the launch of a Codex that opens its own threads, as its terminal interface does.

    One that can start MCP servers outside our sandbox would let the model run commands there too, so
    it gets the `codex` back end.
    """
    launch = plan_launch(settings, session_id, workspace, options)
    if not launch.mcp_servers.starts_any_outside:
        return launch
    return plan_launch(msgspec.structs.replace(settings, sandbox="codex"), session_id, workspace, options)


def _plan(
    settings: Settings,
    folder: Path,
    workspace: Path,
    options: Options,
    user: UserCodex,
    layers: Layers,
    binary: Path,
) -> Launch:
    sandbox = build_policy(settings, folder, workspace, options, user)
    cwd = choose_cwd(workspace, folder if sandbox.bubblewrap else shared_skills_folder())
    if cwd != workspace:
        sandbox = replace(sandbox, readable=(*sandbox.readable, cwd))
    chosen = plan_variables(sandbox, options, user, layers, Redactor(settings.secrets | user.secrets()))
    variables = chosen.values
    if options.permissions != "full-access" and not sandbox.is_only_boundary:
        # Codex looks for bwrap on each command's own PATH, where the agent's must never come first.
        ours = bwrap_of(binary).parent if sandbox.bubblewrap else tools_folder(settings.homes)
        variables["PATH"] = os.pathsep.join((str(ours), variables["PATH"]))
    shell = bypass_proxy_on_loopback(user.shell)
    environment = {
        name: value for name, value in shell.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")
    }
    untrusted = (sandbox.root, *sandbox.writable, *map(Path, filter(None, [shell.get("VIRTUAL_ENV")])))
    environment["PATH"] = build_trusted_path(settings.homes, shell.get("PATH", os.defpath), untrusted)
    if options.permissions != "full-access":
        environment |= build_hook_variables(tools_folder(settings.homes), shell.get("SHELL", ""))
        # Or commands would inherit the one that is for hooks.
        variables.setdefault("SHELL", "/bin/sh")
    advice = (
        layers.config.get("developer_instructions"),
        options.instructions,
        permission_advice(sandbox),
        LINK_ADVICE if cwd != workspace else None,
        describe_withheld(chosen.withheld),
    )
    thread = {
        "cwd": str(cwd),
        "model": options.model or layers.config.get("model"),
        "modelProvider": user.provider_name,
        "approvalPolicy": "on-request",
        # Left out, it is read back from the rollout, which may have come from elsewhere.
        "approvalsReviewer": "user",
        "developerInstructions": "\n\n".join(str(text) for text in advice if text) or None,
        # A thread that starts writable trusts its repository, and runs the commands in its config.
        "permissions": ":read-only",
    }
    arguments: tuple[str, ...] = ("--strict-config",) if settings.strict_config else ()
    if not sandbox.may_ask:
        arguments += NO_ASKING
    unsafe_servers = list_unsafe_servers(layers, sandbox)
    arguments += (
        *build_disabling_arguments(unsafe_servers),
        *build_tool_arguments(user, layers, options, workspace),
        *build_catalogue_arguments(user, layers),
    )
    bundled_skills = table(table(layers.config, "skills"), "bundled").get("enabled") is not False
    return Launch(
        Program(
            binary,
            environment,
            build_base_config(user),
            user.home,
            _digest(identify_login(user.login)),
            arguments,
            user.api_key,
        ),
        sandbox,
        cwd=cwd,
        rollouts=folder / "rollouts",
        skills=choose_skills(options.skills, user.home, bundled=bundled_skills),
        skills_parent=None if sandbox.bubblewrap else shared_skills_folder(),
        variables=variables,
        withheld=chosen.withheld,
        mcp_servers=place_servers(user, sandbox),
        limits=plan_limits(settings, options),
        network_rules=plan_network_rules(options, shell)
        if sandbox.bubblewrap and not sandbox.network
        else None,
        thread=thread,
        config=layers.config,
        unobeyed=(
            *explain_unobeyed(layers, user, options, bubblewrap=sandbox.bubblewrap),
            *map(explain_unsafe_server, unsafe_servers),
        ),
        effort=options.effort or layers.config.get("model_reasoning_effort"),
    )

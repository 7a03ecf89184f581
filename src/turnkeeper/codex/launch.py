"""Everything that a session's Codex is started with, worked out from its options and the user's set-up."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import platformdirs

from turnkeeper.api.options import Options
from turnkeeper.codex.binary import find_codex, list_package_paths
from turnkeeper.codex.config import build_base_config, build_tool_arguments, get_user_variables
from turnkeeper.codex.login import identify_login
from turnkeeper.codex.private_paths import find_private_paths, list_own_code
from turnkeeper.codex.rules import NO_ASKING, has_other_rules
from turnkeeper.codex.skills import SkillSet, choose_skills
from turnkeeper.codex.trusted_path import build_trusted_path, tools_folder
from turnkeeper.codex.user_config import COMMAND_VARIABLES, PROXY_VARIABLES, Table, UserCodex, table
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import Settings

_LOOPBACK = "127.0.0.1,localhost,::1"

_ASKING_FOR_MORE = (
    "To get the network or a folder outside the workspace, call exec_command with "
    'sandbox_permissions "with_additional_permissions" and additional_permissions such as '
    '{"network": {"enabled": true}} or {"file_system": {"write": ["/absolute/path"]}}.'
)
_ASKING_FOR_GIT = (
    "For `git add`, `git commit` and the like, ask to write both folders that "
    "`git rev-parse --path-format=absolute --git-dir --git-common-dir` prints."
)
_ESCALATION_HAS_NO_NETWORK = 'An approved "require_escalated" command has no network here.'
_NO_ESCALATION = '"require_escalated" is always declined here.'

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

    @cached_property
    def key(self) -> str:
        return _digest(self)


@dataclass(frozen=True)
class Launch:
    """All that a session's Codex is started with."""

    program: Program
    sandbox: SandboxPolicy
    rollouts: Path
    skills: SkillSet
    skills_parent: Path
    # For commands.
    variables: dict[str, str]
    # For `thread/start`, `thread/resume` and `thread/fork`.
    thread: dict[str, Any]
    effort: str | None
    mcp_servers: Table = field(default_factory=dict)
    # The `dynamicTools` that we answer.
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def instructions_digest(self) -> str:
        return _digest(self.thread["developerInstructions"])[:32]

    @cached_property
    def fingerprint(self) -> str:
        return _digest(self)


def permission_advice(sandbox: SandboxPolicy) -> str:
    if sandbox.permissions == "full-access":
        return ""
    if not sandbox.may_ask:
        return "" if sandbox.escalation_is_safe else _NO_ESCALATION
    if not sandbox.escalation_is_safe:
        return f"{_NO_ESCALATION} {_ASKING_FOR_MORE} {_ASKING_FOR_GIT}"
    return "" if sandbox.network else f"{_ESCALATION_HAS_NO_NETWORK} {_ASKING_FOR_MORE}"


def user_codex(options: Options) -> UserCodex:
    return UserCodex.load(os.environ if options.shell is None else options.shell, options.mcp_servers)


def _skills_parent() -> Path:
    return platformdirs.user_cache_path("turnkeeper").resolve() / "skills"


def plan_sandbox(
    settings: Settings, session_id: str, workspace: Path, options: Options, user: UserCodex | None = None
) -> SandboxPolicy:
    user = user or user_codex(options)
    binary = find_codex(settings.codex)
    own = settings.session_folder(session_id) / "worktree"
    return SandboxPolicy(
        options.permissions,
        options.network,
        workspace,
        temporary=settings.session_folder(session_id) / "tmp",
        writable=tuple(Path(path).resolve() for path in options.writable),
        hidden=(
            settings.home,
            *(Path(path).resolve() for path in settings.hidden),
            *find_private_paths(user, needed=(workspace, binary, settings.home)),
        ),
        protected=(*list_own_code(binary), user.home, _skills_parent()),
        worktree=next((path for path in (workspace, *workspace.parents) if path.parent == own), None),
        may_ask=options.permissions == "full-access" or not has_other_rules(workspace, user),
        allow_list=list_package_paths(binary) if options.confined else None,
    )


def plan_launch(
    settings: Settings, session_id: str, workspace: Path, options: Options, *, needs_model: bool = True
) -> Launch:
    user = user_codex(options)
    binary = find_codex(settings.codex)
    if needs_model:
        user.require_login()
    # Each turn needs it twice, and working it out takes milliseconds.
    from_other_configs = (has_other_rules(workspace, user), build_tool_arguments(user, options, workspace))
    key = _digest(settings, session_id, workspace, options, binary, from_other_configs)
    plans = _PLANS.setdefault(user, {})
    if key not in plans:
        if len(plans) >= MAX_PLANS:
            plans.clear()
        plans[key] = _plan(settings, session_id, workspace, options, user, binary)
    return plans[key]


def _plan(
    settings: Settings, session_id: str, workspace: Path, options: Options, user: UserCodex, binary: Path
) -> Launch:
    sandbox = plan_sandbox(settings, session_id, workspace, options, user)
    shell = _bypass_proxy_on_loopback(user.shell)
    inherited = COMMAND_VARIABLES | (PROXY_VARIABLES if options.network else frozenset())
    variables = {
        **{name: value for name, value in shell.items() if name in inherited},
        **get_user_variables(user),
        **options.env,
        **options.secrets,
        "TMPDIR": str(sandbox.temporary),
        # At level 0 bash may read ~/.bashrc, which would undo an activated virtual environment.
        "SHLVL": "1",
    }
    if options.permissions != "full-access":
        # Codex looks for bwrap on each command's own PATH. Inside the sandbox, this folder is hidden.
        variables["PATH"] = os.pathsep.join(
            (str(tools_folder(settings.homes)), variables.get("PATH", os.defpath))
        )
    environment = {
        name: value for name, value in shell.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")
    }
    untrusted = (workspace, *sandbox.writable, *map(Path, filter(None, [shell.get("VIRTUAL_ENV")])))
    environment["PATH"] = build_trusted_path(settings.homes, shell.get("PATH", os.defpath), untrusted)
    advice = (user.config.get("developer_instructions"), options.instructions, permission_advice(sandbox))
    thread = {
        "cwd": str(workspace),
        "model": options.model or user.config.get("model"),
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
    arguments += tuple(build_tool_arguments(user, options, workspace))
    return Launch(
        Program(
            binary,
            environment,
            build_base_config(user),
            user.home,
            _digest(identify_login(user.login)),
            arguments,
        ),
        sandbox,
        rollouts=settings.rollouts(session_id),
        skills=choose_skills(options.skills, user.home),
        skills_parent=_skills_parent(),
        variables=variables,
        mcp_servers=table(user.config, "mcp_servers"),
        thread=thread,
        effort=options.effort or user.config.get("model_reasoning_effort"),
    )


def _bypass_proxy_on_loopback(shell: dict[str, str]) -> dict[str, str]:
    if not PROXY_VARIABLES & shell.keys():
        return shell
    direct = ",".join(filter(None, (shell.get("NO_PROXY") or shell.get("no_proxy"), _LOOPBACK)))
    return {**shell, "NO_PROXY": direct, "no_proxy": direct}

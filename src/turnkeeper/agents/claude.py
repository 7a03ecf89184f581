"""Claude Code, through its ACP adapter."""

import json
from collections.abc import Mapping
from pathlib import Path

from turnkeeper.agents.base import Agent, Configuration, SessionContext
from turnkeeper.agents.user_files import read_json
from turnkeeper.api.agents import AgentSettings
from turnkeeper.codex.user_config import table
from turnkeeper.sandbox.private import find_user_folder

_PROJECT = "workspace"
_TURNED_OFF = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
)
_WEB_TOOLS = ["WebSearch", "WebFetch"]
# With these it would work outside any turn, or outside the workspace, where no checkpoint covers it.
_UNTRACKED_TOOLS = ["CronCreate", "ScheduleWakeup", "EnterWorktree"]
# Only a person can let it out of that mode, so unattended work would end there.
_PLAN_MODE = "EnterPlanMode"

DEFAULTS = AgentSettings(
    command=["claude-agent-acp"],
    api="anthropic",
    home_env="CLAUDE_CONFIG_DIR",
    # By default the folder is named after the workspace's path, which changes when a session moves.
    env={"CLAUDE_CODE_PROJECT_DIR_NAME": _PROJECT, **dict.fromkeys(_TURNED_OFF, "1")},
    conversation=f"projects/{_PROJECT}",
    instructions_file="CLAUDE.md",
    repository_settings=[".claude", ".mcp.json"],
)


class Claude(Agent):
    title = "Claude Code"
    install = "npm install -g @agentclientprotocol/claude-agent-acp"
    steer_method = "_session/steering"
    # The adapter takes the first mode from a repository's settings, whatever `settingSources` says.
    mode = "default"
    skills_folder = "skills"
    takes_model = True
    takes_effort = True
    can_distrust = True
    # It does not stop at a `.git`.
    instruction_names = ()
    unwanted_variables = ("CLAUDECODE", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT")

    def configure(self, context: SessionContext) -> Configuration:
        options = context.options
        chosen = {"ANTHROPIC_MODEL": context.model, "CLAUDE_CODE_EFFORT_LEVEL": options.effort}
        # It would delete a conversation after 30 days of sleep.
        settings = {"permissions": {"defaultMode": "default"}, "cleanupPeriodDays": 36500}
        online = options.network or options.permissions == "full-access"
        query = {
            "settingSources": ["user", "project", "local"] if context.trusted else ["user"],
            "allowDangerouslySkipPermissions": False,
            "disallowedTools": [*_UNTRACKED_TOOLS, _PLAN_MODE, *([] if online else _WEB_TOOLS)],
        }
        return Configuration(
            env={name: value for name, value in chosen.items() if value},
            files={"settings.json": json.dumps(settings)},
            meta={"claudeCode": {"options": query}},
            unread_instructions=() if context.trusted else ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"),
        )

    def find_subscription(self, shell: Mapping[str, str]) -> str | None:
        if shell.get("CLAUDE_CODE_OAUTH_TOKEN"):
            return "CLAUDE_CODE_OAUTH_TOKEN"
        if (login := _find_home(shell) / ".credentials.json").exists():
            return str(login)
        # On macOS the login is in the keychain, and only the account is in a file.
        return "the keychain" if "oauthAccount" in read_json(_find_state(shell)) else None

    def read_trust(self, folder: Path, shell: Mapping[str, str]) -> bool:
        projects = table(read_json(_find_state(shell)), "projects")
        return table(projects, str(folder)).get("hasTrustDialogAccepted") is True

    def locate_user_instructions(self, shell: Mapping[str, str]) -> Path:
        return _find_home(shell) / "CLAUDE.md"


def _find_home(shell: Mapping[str, str]) -> Path:
    return find_user_folder(shell, "CLAUDE_CONFIG_DIR", ".claude")


def _find_state(shell: Mapping[str, str]) -> Path:
    return find_user_folder(shell, "CLAUDE_CONFIG_DIR", "") / ".claude.json"

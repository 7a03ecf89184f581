"""Gemini CLI."""

import json
from collections.abc import Mapping
from pathlib import Path

from turnkeeper.agents.base import Agent, Configuration, SessionContext
from turnkeeper.agents.user_files import read_json
from turnkeeper.api.agents import AgentSettings
from turnkeeper.sandbox.private import find_user_folder

_PROJECT = "workspace"
_INSTRUCTIONS = ("GEMINI.md", "AGENTS.md")
_WEB_TOOLS = ["google_web_search", "web_fetch"]
# Only a person can let it out of that mode, so unattended work would end there.
_PLAN_MODE = "enter_plan_mode"
_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {
        "enableAutoUpdate": False,
        "enableAutoUpdateNotification": False,
        "sessionRetention": {"enabled": False},
    },
    "context": {"fileName": _INSTRUCTIONS},
}

DEFAULTS = AgentSettings(
    # Only with `--debug` does it say how a command exited.
    command=["gemini", "--acp", "--debug"],
    api="gemini",
    home_env="GEMINI_CLI_HOME",
    env={"GEMINI_CLI_NO_RELAUNCH": "true"},
    conversation=f".gemini/tmp/{_PROJECT}/chats",
    instructions_file=".gemini/GEMINI.md",
    repository_settings=[".gemini"],
)


class Gemini(Agent):
    title = "Gemini CLI"
    install = "npm install -g @google/gemini-cli"
    skills_folder = ".gemini/skills"
    takes_model = True
    can_distrust = True
    unwanted_variables = ("GOOGLE_GENAI_USE_*", "GEMINI_SANDBOX*", "GEMINI_CLI_IDE_*", "GEMINI_TELEMETRY_*")

    def configure(self, context: SessionContext) -> Configuration:
        options = context.options
        workspace = str(context.workspace)
        online = options.network or options.permissions == "full-access"
        settings = {
            **_SETTINGS,
            "tools": {
                "exclude": [_PLAN_MODE, *([] if online else _WEB_TOOLS)],
                # Its terminal wraps output at 80 columns, and a secret that is cut in two is not redacted.
                "shell": {"enableInteractiveShell": False},
            },
            "advanced": {"ignoreLocalEnv": not context.trusted},
        }
        # Its mode for an untrusted folder also turns off MCP servers, so it is used only where needed.
        restricted = bool(context.repository_settings) and not context.trusted
        env = {"GEMINI_CLI_TRUST_WORKSPACE": "false" if restricted else "true"}
        if context.model:
            env["GEMINI_MODEL"] = context.model
        no_servers = "Gemini CLI starts no MCP server in a repository whose settings are not trusted."
        return Configuration(
            env=env,
            files={".gemini/settings.json": json.dumps(settings)},
            # These give the workspace a folder whose name does not depend on its path.
            state={
                ".gemini/projects.json": json.dumps({"projects": {workspace: _PROJECT}}),
                f".gemini/tmp/{_PROJECT}/.project_root": workspace,
            },
            unread_instructions=_INSTRUCTIONS if restricted else (),
            ignored=(no_servers,) if restricted and options.mcp_servers else (),
        )

    def find_subscription(self, shell: Mapping[str, str]) -> str | None:
        login = _find_home(shell) / "oauth_creds.json"
        return str(login) if login.exists() else None

    def read_trust(self, folder: Path, shell: Mapping[str, str]) -> bool:
        rules = read_json(_find_home(shell) / "trustedFolders.json")
        covered = {Path(path).parent: True for path, rule in rules.items() if rule == "TRUST_PARENT"}
        covered |= {Path(path): rule != "DO_NOT_TRUST" for path, rule in rules.items()}
        return next((covered[above] for above in (folder, *folder.parents) if above in covered), False)

    def locate_user_instructions(self, shell: Mapping[str, str]) -> Path:
        return _find_home(shell) / "GEMINI.md"


def _find_home(shell: Mapping[str, str]) -> Path:
    return find_user_folder(shell, "GEMINI_CLI_HOME", "") / ".gemini"

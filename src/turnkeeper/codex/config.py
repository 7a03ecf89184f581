"""A session's `config.toml`: the user's, without what would weaken isolation, plus the session's own."""

import copy
import os
from pathlib import Path

import tomli_w

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.rules import list_other_config_folders
from turnkeeper.codex.user_config import Table, UserCodex, list_subtables, merge_tables, table
from turnkeeper.settings import read_toml

# Ours to decide, or they would point a private home at shared state.
_DROPPED = (
    *("sandbox_mode", "sandbox_workspace_write", "permissions", "default_permissions"),
    *("approval_policy", "approvals_reviewer", "shell_environment_policy", "sqlite_home", "log_dir"),
)
_PATH_KEYS = ("model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file")

# Given as arguments, which outrank every config file, a trusted repository's included.
ENFORCED = {
    # Commands would inherit the provider's key, and a snapshot of the shell would save it.
    "shell_environment_policy.inherit": '"core"',
    "shell_environment_policy.experimental_use_profile": "false",
    "features.shell_snapshot": "false",
    # A login shell would reset the caller's PATH.
    "allow_login_shell": "false",
    "default_permissions": '":read-only"',
    "approvals_reviewer": '"user"',
    # Lets a command ask for the network or a folder and stay in the sandbox.
    "features.exec_permission_approvals": "true",
    "suppress_unstable_features_warning": "true",
    # Goals and memories make Codex call the model by itself.
    "features.goals": "false",
    "features.memories": "false",
    # The account's apps act outside the sandbox, mostly without asking. See `build_tool_arguments`.
    "features.apps": "false",
    "features.unbounded_connection_retries": "false",
    # Bundled skills would be unpacked into each home, where commands cannot read them.
    "skills.bundled.enabled": "false",
    # See project_docs.py.
    "project_doc_max_bytes": "0",
    "cli_auth_credentials_store": '"file"',
    "check_for_update_on_startup": "false",
}


def build_enforced_arguments(**more: str) -> list[str]:
    """Return `ENFORCED` and other settings, as Codex's arguments."""
    written = {key: tomli_w.dumps({"v": value}).removeprefix("v = ").strip() for key, value in more.items()}
    return _as_arguments(ENFORCED | written)


def build_tool_arguments(user: UserCodex, options: Options, workspace: Path) -> list[str]:
    """Return the arguments that limit the tools which the provider runs, where no sandbox reaches."""
    settings = {"features.apps": "true"} if options.apps else {}
    paths = [folder / "config.toml" for folder in list_other_config_folders(workspace, user)]
    configs = [user.config, *map(_read_if_valid, paths)]
    # This older name outranks `apps` wherever it is set. Codex warns of it, so it is not always given.
    if any("connectors" in table(config, "features") for config in configs):
        settings["features.connectors"] = str(options.apps).lower()
    web_search = user.config.get("web_search")
    if not options.network and options.permissions != "full-access":
        # Cached search reads only the provider's index, and so sends no request to any site.
        settings["web_search"] = '"disabled"' if web_search == "disabled" else '"cached"'
    elif web_search is None:
        settings["web_search"] = '"live"'
    return _as_arguments(settings)


def _read_if_valid(path: Path) -> Table:
    """Read a config that may not apply. If it does and is broken, Codex refuses it."""
    try:
        return read_toml(path, "codex_config_invalid") if os.path.isfile(path) else {}
    except TurnkeeperError:
        return {}


def _as_arguments(settings: dict[str, str]) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


def build_base_config(user: UserCodex) -> Table:
    """Return what Codex starts with, before it belongs to a session."""
    config = copy.deepcopy({key: value for key, value in user.config.items() if key not in _DROPPED})
    # These are read when a thread starts, so a spare can serve a session that has its own.
    config.pop("mcp_servers", None)
    places = [(config, key) for key in _PATH_KEYS]
    places += [(role, "config_file") for role in list_subtables(config, "agents")]
    listed = table(config, "skills").get("config")
    places += (
        [(skill, "path") for skill in listed if isinstance(skill, dict)] if isinstance(listed, list) else []
    )
    for parent, key in places:
        # Codex reads these relative to the config's own folder, which is now another one.
        if isinstance(parent.get(key), str) and not parent[key].startswith("~"):
            parent[key] = os.path.normpath(user.home / parent[key])
    return config


def build_session_config(base: Table, *, variables: Table, mcp_servers: Table, profiles: Table) -> Table:
    return {
        **base,
        "shell_environment_policy": {"set": variables},
        "mcp_servers": mcp_servers,
        "permissions": profiles,
    }


def carry_hook_trust(config: Table, user_home: Path, home: Path) -> Table:
    """Carry the user's trust in their hooks over to a new home.

    Codex keeps its trust in a hook under the path of the hook's file, which is now another one.
    """
    trust = table(table(config, "hooks"), "state")
    moved = {
        f"{home}{key.removeprefix(spelling)}": value
        for key, value in trust.items()
        for spelling in [os.path.dirname(key.partition(":")[0])]
        if spelling and Path(spelling).resolve() == user_home
    }
    return merge_tables(config, {"hooks": {"state": moved}}) if moved else config

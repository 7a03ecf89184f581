"""A session's `config.toml`: the user's, without what would weaken isolation, plus the session's own."""

import copy
import os
from pathlib import Path

import tomli_w

from turnkeeper.api.options import Options
from turnkeeper.codex.config_defaults import expand_path
from turnkeeper.codex.config_keys import KEYS
from turnkeeper.codex.layers import Layers, read_if_valid
from turnkeeper.codex.rules import list_other_config_folders
from turnkeeper.codex.user_config import Table, UserCodex, list_subtables, merge_tables, table

FILE_KEYS = ("model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file")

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
    written = {key: _format_value(value) for key, value in more.items()}
    return _as_arguments(ENFORCED | written)


def build_tool_arguments(user: UserCodex, layers: Layers, options: Options, workspace: Path) -> list[str]:
    """Return the arguments that limit the tools which the provider runs, where no sandbox reaches."""
    settings = {"features.apps": "true"} if options.apps else {}
    configs = [user.config, *map(read_if_valid, list_other_config_folders(workspace, user))]
    # This older name outranks `apps` wherever it is set. Codex warns of it, so it is not always given.
    if any("connectors" in table(config, "features") for config in configs):
        settings["features.connectors"] = str(options.apps).lower()
    modes = {str(config.get("web_search")) for config in (layers.own_config, layers.config)}
    if not options.network and options.permissions != "full-access":
        # Cached search reads only the provider's index, and so sends no request to any site.
        settings["web_search"] = '"disabled"' if "disabled" in modes else '"cached"'
    elif "web_search" not in layers.config:
        settings["web_search"] = '"live"'
    return _as_arguments(settings)


def build_catalogue_arguments(user: UserCodex, layers: Layers) -> list[str]:
    """Return the arguments that name a repository's model catalogue, which Codex reads only as it starts."""
    for layer in reversed(layers.repository):
        if isinstance(path := layer.get("model_catalog_json"), str):
            catalogue = expand_path(path, layer.folder, user.user_home)
            return _as_arguments({"model_catalog_json": _format_value(catalogue)})
    return []


def build_disabling_arguments(servers: list[str]) -> list[str]:
    """Return the arguments that turn MCP servers off. Codex refuses an entry that has no command."""
    entries = ", ".join(f'{_format_value(name)} = {{command = "false", enabled = false}}' for name in servers)
    return _as_arguments({"mcp_servers": f"{{{entries}}}"}) if servers else []


def _format_value(text: str) -> str:
    return tomli_w.dumps({"v": text}).removeprefix("v = ").strip()


def _as_arguments(settings: dict[str, str]) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]


def build_base_config(user: UserCodex) -> Table:
    """Return what Codex starts with, before it belongs to a session."""
    # MCP servers are read when a thread starts, so a spare can serve a session that has its own.
    left_out = {"mcp_servers", *(name for name, key in KEYS.items() if key.dropped)}
    return {key: value for key, value in make_paths_absolute(user).items() if key not in left_out}


def make_paths_absolute(user: UserCodex) -> Table:
    """Return the user's config for another folder. Codex reads a relative path from the config's own."""
    config = copy.deepcopy(user.config)
    places = [(config, key) for key in FILE_KEYS]
    places += [(role, "config_file") for role in list_subtables(config, "agents")]
    places += [(table(provider, "auth"), "cwd") for provider in list_subtables(config, "model_providers")]
    for exporter in list_subtables(config, "otel"):
        for protocol in ("otlp-http", "otlp-grpc"):
            tls = table(table(exporter, protocol), "tls")
            places += [(tls, key) for key in tls]
    listed = table(config, "skills").get("config")
    if isinstance(listed, list):
        places += [(skill, "path") for skill in listed if isinstance(skill, dict)]
    for parent, key in places:
        if isinstance(parent.get(key), str):
            parent[key] = expand_path(parent[key], user.home, user.user_home)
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

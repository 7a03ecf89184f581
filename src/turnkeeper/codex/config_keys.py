"""What becomes of each key of Codex's config: a session obeys it, or says that it does not.

`KEYS` has every top-level key of Codex 0.173.0, and each key beneath one that is treated differently.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import msgspec

from turnkeeper.api.options import Options
from turnkeeper.codex.config_defaults import (
    BUILT_IN_PROFILES,
    NETWORK,
    WRITABLE_ROOTS,
    list_writable_roots,
    read_permissions,
)
from turnkeeper.codex.layers import Layer, Layers
from turnkeeper.codex.user_config import UserCodex, table


class Treatment(Enum):
    # Codex reads it from the session's copy of the user's config, or from the repository.
    PASSED = auto()
    # Likewise, but Codex reads it only from the user's config, and itself warns of it in a repository's.
    USER_ONLY = auto()
    # Passed, but only Codex's interactive interfaces read it. `codex exec` does not either.
    INTERACTIVE = auto()
    # Turnkeeper applies it.
    APPLIED = auto()
    # The session has a value of its own.
    OVERRIDDEN = auto()


@dataclass(frozen=True)
class Setting:
    """A key's value in one layer, and the session that it may apply to."""

    value: Any
    layer: Layer
    layers: Layers
    user: UserCodex
    options: Options
    bubblewrap: bool


@dataclass(frozen=True)
class Key:
    treatment: Treatment
    # Says why a setting is not obeyed, or gives None if it is.
    find_reason: Callable[[Setting], str | None] = lambda _: None
    # Whether it is left out of the session's copy.
    dropped: bool = False


def _override(reason: str, *, ours: object = None, dropped: bool = False) -> Key:
    return Key(Treatment.OVERRIDDEN, lambda setting: None if setting.value == ours else reason, dropped)


def _check_permissions(setting: Setting) -> str | None:
    wanted = read_permissions(setting.layer, setting.layers.config)
    ours = setting.options.permissions
    if wanted == ours or (wanted, ours) == ("workspace-write", "full-access"):
        return None
    return _advise(setting, f"The session is {ours}", f"--permissions {wanted}")


def _check_profile(setting: Setting) -> str | None:
    if str(setting.value) in BUILT_IN_PROFILES:
        return _check_permissions(setting)
    return (
        f"The session is {setting.options.permissions}, without that profile's rules for paths and hosts. "
        "Use `--writable`, `--network` and Turnkeeper's `hidden` setting."
    )


def _check_network(setting: Setting) -> str | None:
    if setting.options.permissions != "workspace-write" or setting.value == setting.options.network:
        return None
    if setting.value:
        return _advise(setting, "The session has no network", "--network")
    return _advise(setting, "The session has the network", "--no-network")


def _check_writable_roots(setting: Setting) -> str | None:
    roots = list_writable_roots(setting.layer, setting.user.user_home)
    closed = [root for root in roots if root not in setting.options.writable]
    if setting.options.permissions != "workspace-write" or not closed:
        return None
    return _advise(setting, f"The session cannot write to {', '.join(closed)}", "--writable")


def _check_approval_policy(setting: Setting) -> str | None:
    if isinstance(setting.value, dict):
        return "A session asks about every kind of request, or with `--approvals deny` about none."
    if setting.value == "never" and setting.options.approvals == "ask":
        return _advise(setting, "The session asks for approvals", "--approvals deny")
    is_forbidden = setting.layers.own_config.get("approval_policy") == "never"
    if setting.value != "never" and is_forbidden and setting.options.approvals == "deny":
        return _advise(setting, "The session denies all approvals", "--approvals ask")
    return None


def _check_web_search(setting: Setting) -> str | None:
    has_network = setting.options.network or setting.options.permissions == "full-access"
    if has_network or setting.value in ("disabled", "cached", False):
        return None
    return _advise(setting, "The session has no network, so it opens no live pages", "--network")


def _check_apps(setting: Setting) -> str | None:
    if setting.value == setting.options.apps:
        return None
    return "Only the session's `--apps` or `--no-apps` decides, since apps act outside the sandbox."


def _check_variable_rule(setting: Setting) -> str | None:
    if not setting.bubblewrap:
        return "Outside Turnkeeper's own sandbox, commands get a fixed list of variables. Add with `--env`."
    if setting.layer.source == "repository" and setting.value == "all":
        inherited = table(setting.layers.own_config, "shell_environment_policy").get("inherit", "all")
        return None if inherited == "all" else _CANNOT_LOOSEN
    return None


def _check_login_store(setting: Setting) -> str | None:
    if setting.value == "file" or not setting.user.uses_login or setting.user.api_key:
        return None
    return "A session uses the login in auth.json. Codex files a keyring login under its home's path."


def _check_mcp_login_store(setting: Setting) -> str | None:
    if setting.value == "keyring" and sys.platform == "linux":
        return "A session's Codex is not given the desktop's keyring. Set it to \"file\" and log in again."
    return None


def _check_at_start(setting: Setting) -> str | None:
    if setting.layer.source == "repository":
        return "Codex reads it as it starts, before it has a workspace. Put it in your own config."
    return None


def _advise(setting: Setting, fact: str, flag: str) -> str:
    limit = f" {_CANNOT_LOOSEN}" if setting.layer.source == "repository" else ""
    return f"{fact}.{limit} `{flag}` changes that."


_CANNOT_LOOSEN = "A repository's config cannot loosen the sandbox."
_OWN_HOME = "Each session has a Codex home of its own."
_OWN_TMP = "A session always has a writable temporary folder of its own."
_RESETS_PATH = "It would reset the PATH of the shell that runs Turnkeeper."
_UNASKED = "It makes Codex call the model outside any turn."
_BY_PERSON = "A person, or `--allow`, answers a session's approvals."
_SHOWN = "A session's events have the reasoning summaries, whatever Codex's own interfaces show."

_PASSED = """
    agents allow_symlinked_codex_home apps background_terminal_max_timeout browser_use cloud code_mode
    compact_prompt computer_use daybreak experimental_compact_prompt_file experimental_thread_store_endpoint
    experimental_use_unified_exec_tool features ghost_snapshot hooks include_apps_instructions
    include_collaboration_mode_instructions include_environment_context include_environment_context_time
    include_permissions_instructions instructions js_repl_node_module_dirs js_repl_node_path marketplaces
    mcp_enterprise_managed_auth mcp_oauth_callback_port mcp_oauth_callback_url mcp_optional_startup_grace_ms
    mcp_servers model_auto_compact_token_limit model_auto_compact_token_limit_scope model_context_window
    model_instructions_file model_post_turn_compact_threshold_percent model_reasoning_summary model_verbosity
    orchestrator personality plugins project_root_markers projects responses review_model rollout_trace
    service_tier skills thread_unload_delay_secs tool_output_token_limit tool_suggest tools windows
"""
_USER_ONLY = """
    apps_mcp_product_sku chatgpt_base_url model_provider model_providers notify openai_base_url otel profile
    profiles responses_api_metadata
"""
_INTERACTIVE = """
    audio check_for_update_on_startup desktop disable_paste_burst experimental_realtime_start_instructions
    experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
    experimental_realtime_ws_base_url experimental_realtime_ws_model experimental_realtime_ws_startup_context
    feedback file_opener history notice oss_provider plan_mode_reasoning_effort realtime
    suppress_unstable_features_warning tui
"""
_APPLIED = """
    developer_instructions model model_catalog_json model_reasoning_effort project_doc_fallback_filenames
    project_doc_max_bytes skills.bundled.enabled
"""

KEYS: dict[str, Key] = {
    **dict.fromkeys(_PASSED.split(), Key(Treatment.PASSED)),
    **dict.fromkeys(_USER_ONLY.split(), Key(Treatment.USER_ONLY)),
    **dict.fromkeys(_INTERACTIVE.split(), Key(Treatment.INTERACTIVE)),
    **dict.fromkeys(_APPLIED.split(), Key(Treatment.APPLIED)),
    "analytics": Key(Treatment.PASSED, _check_at_start),
    "forced_chatgpt_workspace_id": Key(Treatment.PASSED, _check_at_start),
    "forced_login_method": Key(Treatment.PASSED, _check_at_start),
    "mcp_oauth_credentials_store": Key(Treatment.PASSED, _check_mcp_login_store),
    # The sandbox. See config_defaults.py.
    "sandbox_mode": Key(Treatment.APPLIED, _check_permissions, dropped=True),
    "default_permissions": Key(Treatment.APPLIED, _check_profile, dropped=True),
    "permissions": Key(Treatment.APPLIED, dropped=True),
    "approval_policy": Key(Treatment.APPLIED, _check_approval_policy, dropped=True),
    "sandbox_workspace_write": Key(Treatment.APPLIED, dropped=True),
    NETWORK: Key(Treatment.APPLIED, _check_network),
    WRITABLE_ROOTS: Key(Treatment.APPLIED, _check_writable_roots),
    "sandbox_workspace_write.exclude_slash_tmp": _override(_OWN_TMP, ours=False),
    "sandbox_workspace_write.exclude_tmpdir_env_var": _override(_OWN_TMP, ours=False),
    "web_search": Key(Treatment.APPLIED, _check_web_search),
    "features.web_search_request": Key(Treatment.APPLIED, _check_web_search),
    # Commands' variables. See variables.py.
    "shell_environment_policy": Key(Treatment.APPLIED, dropped=True),
    **{
        f"shell_environment_policy.{name}": Key(Treatment.APPLIED, _check_variable_rule)
        for name in ("inherit", "exclude", "include_only", "filters")
    },
    "shell_environment_policy.ignore_default_excludes": _override(
        "Commands get no variable that looks secret, unless `--secret` names it.", ours=False
    ),
    "shell_environment_policy.experimental_use_profile": _override(_RESETS_PATH, ours=False),
    "allow_login_shell": _override(_RESETS_PATH, ours=False),
    "features.shell_snapshot": _override("A snapshot would save the provider's key.", ours=False),
    # The rest of what a session decides for itself.
    "approvals_reviewer": _override(_BY_PERSON, ours="user", dropped=True),
    "auto_review": _override(_BY_PERSON),
    "features.exec_permission_approvals": _override("It lets an approved command stay sandboxed.", ours=True),
    "features.apps": Key(Treatment.OVERRIDDEN, _check_apps),
    "features.connectors": Key(Treatment.OVERRIDDEN, _check_apps),
    "features.goals": _override(_UNASKED, ours=False),
    "goals": _override(_UNASKED),
    "features.memories": _override(_UNASKED, ours=False),
    "memories": _override(_UNASKED),
    "features.unbounded_connection_retries": _override("An unattended turn would never end.", ours=False),
    "cli_auth_credentials_store": Key(Treatment.OVERRIDDEN, _check_login_store),
    "hide_agent_reasoning": _override(_SHOWN, ours=False),
    "show_raw_agent_reasoning": _override(_SHOWN, ours=False),
    "experimental_thread_store": _override("A session keeps its thread in its own folder.", dropped=True),
    "log_dir": _override(_OWN_HOME, dropped=True),
    "sqlite_home": _override(_OWN_HOME, dropped=True),
}


def explain_unobeyed(layers: Layers, user: UserCodex, options: Options, *, bubblewrap: bool) -> Iterator[str]:
    """Yield a message for each setting that bare Codex would obey, and this session does not."""
    for name, key in KEYS.items():
        # As in Codex, the strongest layer that sets a key decides.
        layer = next((layer for layer in reversed(layers.all) if layer.get(name) is not None), None)
        if layer is None:
            continue
        value = layer.get(name)
        if reason := key.find_reason(Setting(value, layer, layers, user, options, bubblewrap)):
            is_plain = isinstance(value, str | bool)
            shown = f"{name} = {msgspec.json.encode(value).decode()}" if is_plain else name
            yield f"`{shown}` in {layer.name} is not obeyed. {reason}"
